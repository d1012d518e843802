# A peer for short runs: MMDetection's FPN and RTMDet head on the pretrained backbone of our small detectors, with
# the -plus recipe. In a race it takes the crops, input size and batch of the table's recipe: see docs/tables.md.
_base_ = ["../_base_/datasets/plus.py", "../_base_/schedules/plus.py", "../_base_/default_runtime.py"]

width, norm, activation = 64, dict(type="BN"), dict(type="ReLU")
model = dict(
    type="RTMDet",
    use_syncbn=False,
    # RGB from 0 to 1, which the backbone normalizes further.
    data_preprocessor=dict(type="DetDataPreprocessor", mean=[0, 0, 0], std=[255, 255, 255], bgr_to_rgb=True),
    backbone=dict(type="TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True),
    # The pyramid starts at stride 4, as many objects are smaller than a cell at stride 8. It is narrow to pay for that.
    neck=dict(
        type="FPN", in_channels=[32, 64, 96, 960], out_channels=width, num_outs=4, norm_cfg=norm, act_cfg=activation
    ),
    bbox_head=dict(
        type="RTMDetSepBNHead",
        num_classes=1,
        in_channels=width,
        feat_channels=width,
        stacked_convs=2,
        anchor_generator=dict(type="MlvlPointGenerator", offset=0, strides=[4, 8, 16, 32]),
        bbox_coder=dict(type="DistancePointBBoxCoder"),
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True, beta=2.0, loss_weight=1.0),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
        with_objectness=False,
        exp_on_reg=True,
        norm_cfg=norm,
        act_cfg=activation,
    ),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", topk=13), allowed_border=-1, pos_weight=-1),
    test_cfg=dict(
        nms_pre=3000, min_bbox_size=0, score_thr=0.001, nms=dict(type="nms", iou_threshold=0.65), max_per_img=1000
    ),
)

# This head adds its distances to fp32 points, so unlike other stock heads it can train in bf16.
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    paramwise_cfg=dict(bypass_duplicate=True, custom_keys=dict(backbone=dict(lr_mult=0.2))),
)
