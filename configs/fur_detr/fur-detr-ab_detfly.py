# FUR-DETR's table 3, row A+B: Parallel Backbone and AMFPN.
_base_ = "fur-detr_detfly.py"

model = dict(neck=dict(downsample=dict(type="StridedConv")))
