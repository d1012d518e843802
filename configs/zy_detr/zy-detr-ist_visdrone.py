# ZY-DETR's table 2: IST-Fusion alone.
_base_ = "../rtdetr/rtdetr-r18_visdrone.py"

model = dict(neck=dict(type="ISTFusion"), decoder=dict(in_channels=[216, 216, 512]))
