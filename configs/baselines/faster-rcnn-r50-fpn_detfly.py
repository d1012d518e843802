# FUR-DETR's tables 10 to 12. Table 10 calls it FPN.
_base_ = ["../_base_/stock/faster-rcnn-r50-fpn.py", "../_base_/stock/detfly.py"]
