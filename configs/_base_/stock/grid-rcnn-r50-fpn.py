_base_ = "mmdet::grid_rcnn/grid-rcnn_r50_fpn_gn-head_2x_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=50, norm_eval=False),
    roi_head=dict(type="MendedGridRoIHead", bbox_head=dict(num_classes=1), grid_head=dict(type="MendedGridHead")),
    test_cfg=dict(rcnn=dict(score_thr=0.001, max_per_img=300)),
)
