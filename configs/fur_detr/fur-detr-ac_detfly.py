# FUR-DETR's table 3, row A+C: Parallel Backbone and WT-FORM.
_base_ = "fur-detr-a_detfly.py"

model = dict(neck=dict(downsample=dict(type="WTFORM")))
