# ZY-DETR's table 2: GradNet and IST-Fusion.
_base_ = "zy-detr-ist_visdrone.py"

model = dict(backbone=dict(type="GradNet"), neck=dict(in_channels=[128, 256, 384, 384]))
