_base_ = [
    "../_base_/models/fur-detr.py",
    "../_base_/datasets/dota.py",
    "../_base_/schedules/fur_500e.py",
    "../_base_/default_runtime.py",
]

model = dict(bbox_head=dict(num_classes=15))
