# ZY-DETR's network with our recipe: see docs/plus.md.
_base_ = [
    "../_base_/models/zy-detr.py",
    "../_base_/datasets/plus.py",
    "../_base_/schedules/plus.py",
    "../_base_/default_runtime.py",
]

model = dict(
    decoder=dict(coding="relative"),
    query_selection=dict(anchor_sizes=[[8, 12, 16, 20, 24], [32], [64], [128]], margin=0),
    # Query selection trains as a one-stage detector, and the decoder refines and rescores its distinct boxes.
    train_cfg=dict(one_to_many=dict()),
    query_filter=dict(),
    bbox_head=dict(num_classes=10, residual_scores=True),
    test_cfg=dict(max_per_img=1000),
)
queries_from_data = True

source = dict(data_root="data/VisDrone")
train_dataloader = dict(batch_size=4, dataset=dict(source, mosaic=dict(side=192, grid=(2, 3))))
val_dataloader = dict(dataset=source)
test_dataloader = dict(dataset=source)
auto_scale_lr = dict(base_batch_size=4)
