# FUR-DETR's table 3, row A: Parallel Backbone.
_base_ = "../rtdetr/rtdetr-r18_detfly.py"

model = dict(backbone=dict(type="ParallelBackbone"), neck=dict(in_channels=[32, 64, 128, 256]))
