_base_ = [
    "../_base_/models/fur-detr.py",
    "../_base_/datasets/dut.py",
    "../_base_/schedules/fur_500e.py",
    "../_base_/default_runtime.py",
]
