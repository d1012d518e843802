# FUR-DETR's table 5: BiFPN.
_base_ = "rtdetr-r18_detfly.py"

model = dict(neck=dict(type="BiFPN"))
