# ZY-DETR's table 3.
_base_ = ["../_base_/stock/cascade-rcnn-r50-fpn.py", "../_base_/stock/visdrone.py"]

for __stage in _base_.model.roi_head.bbox_head:
    __stage.num_classes = 10
