# FUR-DETR's table 11.
_base_ = ["../_base_/stock/atss-r50-fpn.py", "../_base_/stock/detfly.py"]
