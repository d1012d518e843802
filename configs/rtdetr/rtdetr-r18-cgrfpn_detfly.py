# FUR-DETR's table 5: CGRFPN.
_base_ = "rtdetr-r18_detfly.py"

model = dict(neck=dict(type="CGRFPN"), decoder=dict(in_channels=[128, 256, 256]))
