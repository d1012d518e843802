# FUR-DETR's table 3, row B: AMFPN.
_base_ = "../rtdetr/rtdetr-r18_detfly.py"

model = dict(neck=dict(type="AMFPN"), decoder=dict(in_channels=[128, 128, 128]))
