# Frames keep their aspect ratio in a 16:9 input. Training starts on mosaics of crops and finishes on whole frames.
_base_ = "dut.py"

fit = dict(type="FitImage", height=384, width=640, keep_ratio=True)
load, pack = dict(type="LoadImageFromFile"), dict(type="PackSample")
augment = [
    dict(type="JitterHSV"),
    dict(type="BadConditions", probability=0.1),
    dict(type="PaintIgnored"),
    # The mosaics shift and scale. A second warp would blur tiny objects as no real frame does.
    dict(type="ShiftScaleFlip", shift=0, scale=0),
]

train_dataloader = dict(dataset=dict(mosaic=dict(until=0.8), pipeline=[load, fit, *augment, pack]))
val_dataloader = dict(dataset=dict(pipeline=[load, fit, pack]))
test_dataloader = val_dataloader
