# FUR-DETR's table 6: robust feature downsampling, shallow as the stem and deep in the neck.
_base_ = "rtdetr-r18_detfly.py"

model = dict(backbone=dict(stem=dict(type="SRFD")), neck=dict(downsample=dict(type="DRFD")))
