# A narrow FUR-DETR that learns the generated scenes of `uav-detr demo` in minutes on a CPU.
_base_ = "fur-detr_dut.py"

model = dict(
    backbone=dict(width=16, depth=1),
    neck=dict(in_channels=[16, 32, 64, 128], channels=32, depth=1, attention=dict(heads=4, hidden=128)),
    decoder=dict(in_channels=[32, 32, 32], channels=64, num_layers=2, heads=4, hidden=128),
    query_selection=dict(anchor_sizes=[0.12, 0.2, 0.3]),
    num_queries=20,
    train_cfg=dict(denoising=dict(budget=10)),
)

fit = dict(type="FitImage", height=128, width=128, keep_ratio=True)
load, pack = dict(type="LoadImageFromFile"), dict(type="PackSample")
source = dict(data_root=None)
train_dataloader = dict(dataset=dict(source, pipeline=[load, fit, dict(type="ShiftScaleFlip", scale=0.2), pack]))
val_dataloader = dict(batch_size=16, dataset=dict(source, pipeline=[load, fit, pack]))
test_dataloader = val_dataloader

train_cfg = dict(max_epochs=8, patience=None)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
schedule = dict(shape="linear", hold=0.5, final=0.02)
ema = dict(decay=0.98, ramp_steps=100)
