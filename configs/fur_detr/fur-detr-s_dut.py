# FUR-DETR, narrower and with a shallower neck, with the -plus recipe.
_base_ = "fur-detr-plus_dut.py"

model = dict(
    backbone=dict(width=16, stem_width=16),
    neck=dict(in_channels=[16, 32, 64, 128], channels=64, depth=1, attention=dict(heads=4, hidden=256)),
    decoder=dict(in_channels=[64, 64, 64], channels=128, heads=4, hidden=256),
)
