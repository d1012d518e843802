# FUR-DETR's tables 10 and 12.
_base_ = ["../_base_/stock/yolov3-d53.py", "../_base_/stock/detfly.py"]
