# FUR-DETR's table 10: Faster R-CNN without FPN.
_base_ = ["../_base_/stock/faster-rcnn-r50-c4.py", "../_base_/stock/detfly.py"]
