# FUR-DETR's tables 7 to 9.
_base_ = ["../_base_/stock/rtmdet-m.py", "../_base_/stock/detfly.py"]

optim_wrapper = dict(paramwise_cfg=dict(bypass_duplicate=True))  # its head shares convolutions between levels
