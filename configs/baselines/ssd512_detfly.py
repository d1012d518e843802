# FUR-DETR's tables 10 and 11. Its anchors are laid out for 512x512.
_base_ = ["../_base_/stock/ssd512.py", "../_base_/stock/detfly.py"]

_base_.train_dataloader.dataset.pipeline[1].update(height=512, width=512)
_base_.val_dataloader.dataset.pipeline[1].update(height=512, width=512)
_base_.test_dataloader.dataset.pipeline[1].update(height=512, width=512)
