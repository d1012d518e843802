# FUR-DETR's table 6: LDConv, in place of the stem's pooling and of the neck's strided convolutions.
_base_ = "rtdetr-r18_detfly.py"

model = dict(backbone=dict(pool=dict(type="LDConv")), neck=dict(downsample=dict(type="LDConv")))
