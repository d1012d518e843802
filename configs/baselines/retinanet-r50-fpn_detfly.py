# FUR-DETR's table 10.
_base_ = ["../_base_/stock/retinanet-r50-fpn.py", "../_base_/stock/detfly.py"]
