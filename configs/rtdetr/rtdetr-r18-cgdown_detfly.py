# FUR-DETR's table 6: ContextGuidedDown.
_base_ = "rtdetr-r18_detfly.py"

model = dict(neck=dict(downsample=dict(type="ContextGuidedDown")))
