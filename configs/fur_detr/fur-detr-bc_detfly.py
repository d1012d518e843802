# FUR-DETR's table 3, row B+C: AMFPN and WT-FORM.
_base_ = "fur-detr-b_detfly.py"

model = dict(neck=dict(downsample=dict(type="WTFORM")))
