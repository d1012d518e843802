# FUR-DETR's tables 4 and 7 to 9: MobileNetV4-Conv-S, with the convolution that precedes its classifier.
_base_ = "rtdetr-r18_detfly.py"

channels = [32, 64, 96, 1280]
model = dict(
    backbone=dict(type="TimmBackbone", name="mobilenetv4_conv_small", channels=channels, top_channels=1280),
    neck=dict(in_channels=channels),
)
