_base_ = "mmdet::_base_/models/retinanet_r50_fpn.py"

model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=50, norm_eval=False),
    bbox_head=dict(num_classes=1),
    test_cfg=dict(score_thr=0.001, max_per_img=300),
)
