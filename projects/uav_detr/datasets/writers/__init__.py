"""One module per output format, named as `--to` names it.

A writer defines `IMAGES`, the relative directory of a split's images, and `write(directory, dataset)`. That function
writes the labels of images that are already there, and returns what the format cannot store, as counts by description.
"""
