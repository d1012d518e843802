# FUR-DETR's table 5: HSFPN.
_base_ = "rtdetr-r18_detfly.py"

model = dict(neck=dict(type="HSFPN"))
