# FUR-DETR's network with our recipe: see docs/plus.md.
_base_ = [
    "../_base_/models/fur-detr.py",
    "../_base_/datasets/plus.py",
    "../_base_/schedules/plus.py",
    "../_base_/default_runtime.py",
]

model = dict(
    decoder=dict(coding="relative"),
    query_selection=dict(anchor_sizes=[12, 32, 96], margin=0),
    train_cfg=dict(dense=dict()),
)
queries_from_data = True
