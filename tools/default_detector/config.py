# Training on the set of make_data.py and make_synthetic.py. docs/second-look.md has the commands.
# This directory must be on PYTHONPATH.
_base_ = "../../configs/fur_detr/fur-detr-nano_dut.py"

custom_imports = dict(imports=["uav_detr.register", "augmentation", "composite_dataset"], allow_failed_imports=False)
model = dict(
    num_classes=4,
    crop_size=96,
    training_crops=12,
    # Samples are at twice the input's scale. One step in eight takes them as they are, to show very large objects.
    training_reductions=[2, 2, 2, 2, 2, 2, 2, 1],
    data_preprocessor=dict(type="ReplayPreprocessor", batch_size=128, buffer_size=2000),
)

train_dataloader = dict(
    batch_size=48,
    num_workers=8,
    persistent_workers=True,
    pin_memory=True,
    dataset=dict(
        _delete_=True,
        type="CompositeDataset",
        directory="set/train",
        object_sources={
            "dut-campus": 0.44,
            "dut-web": 0.15,
            "thermal-air": 0.1,
            "visible-drones": 0.075,
            "visible-others": 0.105,
            "thermal-drones": 0.05,
            "thermal-others": 0.08,
        },
        background_sources={
            "clutter": 0.45,
            "photographs": 0.12,
            "dut-campus": 0.24,
            "dut-web": 0.1,
            "thermal-air": 0.14,
        },
        sprite_sources={
            "dut-campus": 0.2,
            "dut-web": 0.2,
            "visible-drones": 0.06,
            "visible-others": 0.16,
            "rendered": 0.33,
            "distractor": 0.1,
        },
        thermal_sprite_sources={
            "thermal-air": 0.22,
            "thermal-drones": 0.12,
            "thermal-others": 0.18,
            "dut-campus": 0.12,
            "dut-web": 0.13,
            "rendered": 0.17,
            "distractor": 0.08,
        },
        side=512,
        length=60_000,
        cache_bytes=32 << 30,
    ),
)
# Held-out scenes are scored afterwards, with crops from their source frames.
val_dataloader = val_evaluator = val_cfg = None
test_dataloader = test_evaluator = test_cfg = None

train_cfg = dict(max_epochs=1000)
schedule = dict(fine_tuning=0.8, hold=0.25, final=0.01, warmup_steps=150)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.1)}))
ema = dict(decay=0.998)
custom_hooks = []  # no L2-SP penalty: this run has all the data
