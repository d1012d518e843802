_base_ = [
    "../_base_/models/zy-detr-tables.py",
    "../_base_/datasets/dota.py",
    "../_base_/schedules/zy_200e.py",
    "../_base_/default_runtime.py",
]

model = dict(bbox_head=dict(num_classes=15))
train_dataloader = dict(batch_size=4)
