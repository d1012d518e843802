_base_ = "mmdet::ssd/ssd512_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

del _base_.model.backbone["init_cfg"]
model = dict(
    data_preprocessor=dict(std=[58.395, 57.12, 57.375]),  # the stock deviation of 1 suits only Caffe's weights
    bbox_head=dict(type="MendedSSDHead", num_classes=1),
    test_cfg=dict(score_thr=0.001, max_per_img=300),
)
