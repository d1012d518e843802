# FUR-DETR's tables 7 to 9: FasterNet-T0.
_base_ = "rtdetr-r18_detfly.py"

channels = [40, 80, 160, 320]
model = dict(
    backbone=dict(type="TimmBackbone", name="fasternet_t0", channels=channels), neck=dict(in_channels=channels)
)
