_base_ = "mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py"

model = dict(
    data_preprocessor=dict(std=[57.375, 57.12, 58.395]),
    backbone=dict(
        _delete_=True,
        type="ResNet",
        depth=50,
        norm_eval=False,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
    ),
    roi_head=dict(
        shared_head=dict(_delete_=True, type="ResLayer", depth=50, norm_eval=False), bbox_head=dict(num_classes=1)
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.001, max_per_img=300)),
)
