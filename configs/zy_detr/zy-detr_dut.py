_base_ = [
    "../_base_/models/zy-detr.py",
    "../_base_/datasets/dut.py",
    "../_base_/schedules/zy_200e.py",
    "../_base_/default_runtime.py",
]

train_dataloader = dict(batch_size=4)
