_base_ = "mmdet::rtmdet/rtmdet_m_8xb32-300e_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(bbox_head=dict(num_classes=1), test_cfg=dict(score_thr=0.001, max_per_img=300))
