_base_ = "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=50, norm_eval=False, out_indices=(1, 2, 3)),
    bbox_head=dict(num_classes=10),
)
