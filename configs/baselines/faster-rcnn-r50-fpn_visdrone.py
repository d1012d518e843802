# ZY-DETR's table 3.
_base_ = ["../_base_/stock/faster-rcnn-r50-fpn.py", "../_base_/stock/visdrone.py"]

model = dict(roi_head=dict(bbox_head=dict(num_classes=10)))
