# ZY-DETR's table 2: GradNet alone.
_base_ = "../rtdetr/rtdetr-r18_visdrone.py"

model = dict(backbone=dict(type="GradNet"), neck=dict(in_channels=[128, 256, 384, 384]))
