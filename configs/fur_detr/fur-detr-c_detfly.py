# FUR-DETR's table 3, row C: WT-FORM.
_base_ = "../rtdetr/rtdetr-r18_detfly.py"

model = dict(neck=dict(downsample=dict(type="WTFORM")))
