_base_ = "common.py"

source = dict(data_root="data/Det-Fly")
train_dataloader = dict(dataset=source)
val_dataloader = dict(dataset=source)
test_dataloader = dict(dataset=source)
