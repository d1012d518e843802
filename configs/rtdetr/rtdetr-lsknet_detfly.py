# FUR-DETR's table 4: LSKNet-T.
_base_ = "rtdetr-r18_detfly.py"

model = dict(backbone=dict(type="LSKNet"), neck=dict(in_channels=[32, 64, 160, 256]))
