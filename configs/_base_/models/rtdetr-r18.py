model = dict(
    type="RTDETR",
    backbone=dict(type="ResNetVD"),
    neck=dict(type="HybridEncoder", in_channels=[64, 128, 256, 512]),
    query_selection=dict(type="QuerySelection", anchor_sizes=[0.05, 0.1, 0.2], margin=1e-2),
    decoder=dict(in_channels=[256, 256, 256], channels=256, num_layers=3),
    bbox_head=dict(type="RTDETRHead", num_classes=1, criterion=dict(overlap="giou")),
    num_queries=300,
    train_cfg=dict(denoising=dict(budget=100)),
)
