# FUR-DETR's tables 10 to 12.
_base_ = ["../_base_/stock/cascade-rcnn-r50-fpn.py", "../_base_/stock/detfly.py"]
