# FUR-DETR's table 11.
_base_ = ["../_base_/stock/yolox-s.py", "../_base_/stock/detfly.py"]
