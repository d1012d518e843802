# The network whose counts ZY-DETR's tables give. It is not the one that the text describes: see docs/papers.md.
_base_ = "rtdetr-r18.py"

model = dict(
    backbone=dict(type="GradNet", as_in_tables=True),
    neck=dict(in_channels=[128, 256, 384, 384], levels=4, attention=dict(type="TokenStatisticsAIFI")),
    query_selection=dict(anchor_sizes=[0.025, 0.05, 0.1, 0.2], margin=1e-3),
    decoder=dict(in_channels=[256, 256, 256, 256]),
)
