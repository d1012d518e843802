_base_ = "rtdetr-r18.py"

model = dict(
    backbone=dict(type="GradNet"),
    neck=dict(type="ISTFusion", in_channels=[128, 256, 384, 384], fine_grained=True),
    query_selection=dict(
        type="FineGrainedDetect",
        anchor_sizes=[[8 / 640, 12 / 640, 16 / 640, 20 / 640, 24 / 640], [0.05], [0.1], [0.2]],
        margin=1e-3,
    ),
    decoder=dict(in_channels=[216, 216, 216, 512]),
    bbox_head=dict(criterion=dict(overlap="ciou")),
)
