# The shipped detector: SecondLook, not FUR-DETR, with the -plus recipe. See docs/second-look.md.
_base_ = ["../_base_/datasets/plus.py", "../_base_/schedules/plus.py", "../_base_/default_runtime.py"]

model = dict(
    type="SecondLook",
    backbone=dict(type="TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True),
    in_channels=[32, 64, 96, 960],
    finder=dict(widths=[16, 32, 48, 64, 96], depths=[0, 0, 1, 1, 3]),
    num_classes=1,
    source_crops=True,
    num_queries=128,
    min_proposal_score=0.1,
)
# For fine-tuning on a site's few images: see docs/training.md.
custom_hooks = [dict(type="AnchorHook", steps=100)]

# Mosaics of nearly a frame's size, with few cells, so that large objects and wide views are seen too.
mosaic = dict(
    until=0.88,
    side=(320, 448),
    grid=(1, 4),
    zoom=1.7,
    spared=0.2,
    fill=(0.3, 0.9),
    context=12,
    balance=0.6,
    grey=0.12,
    scrambled=0.25,
)
train_dataloader = dict(batch_size=4, dataset=dict(mosaic=mosaic))
optim_wrapper = dict(clip_grad=dict(max_norm=10), paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.04)}))
