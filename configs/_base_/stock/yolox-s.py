_base_ = "mmdet::yolox/yolox_s_8xb8-300e_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(
    data_preprocessor=dict(batch_augments=None),
    bbox_head=dict(num_classes=1),
    test_cfg=dict(score_thr=0.001, nms=dict(max_num=300)),  # this head does not read max_per_img
)
