# IST-Fusion and FineGrained-Detect on a small pretrained backbone. `model.size` is "s", "m" or "l": see docs/models.md.
_base_ = "zy-detr-plus_visdrone.py"

model = dict(
    type="ScaledZYDETR",
    size="s",
    backbone=dict(_delete_=True, type="TimmBackbone", pretrained=True),
    neck=dict(_delete_=True, type="ISTFusion", fine_grained=True, top_down=True, depths=[1, 2, 2]),
    query_selection=dict(box_depth=1, shared_classifier=True),
    decoder=dict(_delete_=True, coding="relative", local=True, num_layers=2),
    pixels_per_query=512,
    bbox_head=dict(criterion=dict(class_weight=2)),
    train_cfg=dict(denoising=None),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))))

# About the size of VisDrone's smaller frames, so that little detail is lost.
_base_.train_dataloader.dataset.pipeline[1].update(height=768, width=1344)
_base_.val_dataloader.dataset.pipeline[1].update(height=768, width=1344)
_base_.test_dataloader.dataset.pipeline[1].update(height=768, width=1344)
# Mosaics to the end: a local decoder sees in a crop what it sees in a frame.
mosaic = dict(until=1.0, side=256, grid=(2, 3), zoom=1.5, clutter=0.1, native=True, rare=0.5)
train_dataloader = dict(dataset=dict(mosaic=mosaic))
