# FUR-DETR's table 4: RepViT-M0.9.
_base_ = "rtdetr-r18_detfly.py"

channels = [48, 96, 192, 384]
model = dict(backbone=dict(type="TimmBackbone", name="repvit_m0_9", channels=channels), neck=dict(in_channels=channels))
