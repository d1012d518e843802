# Written by tools/write_metafiles.py.
Import:
- configs/baselines/metafile.yml
- configs/fur_detr/metafile.yml
- configs/rtdetr/metafile.yml
- configs/zy_detr/metafile.yml
