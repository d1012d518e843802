_base_ = "mmdet::yolo/yolov3_d53_8xb8-ms-608-273e_coco.py"
for __section in _base_.keys() - {"model"}:  # its data, schedule and hooks would collide with ours
    del _base_[__section]

model = dict(
    backbone=dict(_delete_=True, type="Darknet", depth=53, norm_eval=False),
    bbox_head=dict(num_classes=1),
    test_cfg=dict(conf_thr=0.001, score_thr=0.001, max_per_img=300),
)
