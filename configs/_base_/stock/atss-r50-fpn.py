_base_ = "mmdet::atss/atss_r50_fpn_1x_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=50, norm_eval=False),
    bbox_head=dict(num_classes=1),
    test_cfg=dict(score_thr=0.001, max_per_img=300),
)
