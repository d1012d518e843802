_base_ = "mmdet::_base_/models/cascade-rcnn_r50_fpn.py"

for __stage in _base_.model.roi_head.bbox_head:
    __stage.num_classes = 1
model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=50, norm_eval=False),
    test_cfg=dict(rcnn=dict(score_thr=0.001, max_per_img=300)),
)
