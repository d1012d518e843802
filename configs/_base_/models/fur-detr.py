_base_ = "rtdetr-r18.py"

model = dict(
    backbone=dict(type="ParallelBackbone"),
    neck=dict(type="AMFPN", in_channels=[32, 64, 128, 256], downsample=dict(type="WTFORM")),
    decoder=dict(in_channels=[128, 128, 128]),
)
