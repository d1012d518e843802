# The papers' input and augmentation. The classes come from the data, and DOTA is cut into tiles.
# `num_workers`, and the batch size of validation, are chosen for the device unless they are given.
fit = dict(type="FitImage", height=640, width=640, keep_ratio=False)

train_dataloader = dict(
    batch_size=8,
    sampler=dict(type="EpochSampler"),
    batch_sampler=dict(type="FullBatchSampler"),
    dataset=dict(
        type="DroneDataset",
        data_root=None,
        split="train",
        pipeline=[
            dict(type="LoadImageFromFile"),
            fit,
            dict(type="JitterHSV", hue=0.015, saturation=0.7, value=0.4),
            dict(type="PaintIgnored"),
            dict(type="ShiftScaleFlip", shift=0.1, scale=0.5, flip=0.5),
            dict(type="PackSample"),
        ],
    ),
)
val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="DroneDataset",
        data_root=None,
        split="val",
        test_mode=True,
        pipeline=[dict(type="LoadImageFromFile"), fit, dict(type="PackSample")],
    ),
)
test_dataloader = val_dataloader

val_evaluator = dict(type="DroneMetric")
test_evaluator = val_evaluator
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
