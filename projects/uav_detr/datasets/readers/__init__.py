"""One module per label format, named as `--format` names it.

A reader's `find(index)` returns the `Layout` that it recognizes in a `FileIndex`, or None. Readers only parse. Class
names, image sizes and boxes are validated for all formats in `datasets.annotations`.
"""
