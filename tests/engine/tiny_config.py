# The demo's data pipeline and schedule, with the detector of tiny_detector.py.
_base_ = "fur-detr-demo_scenes"

model = {
    "_delete_": True,
    "type": "TinyDetector",
    "backbone": {"type": "TinyBackbone"},
    "num_classes": 1,
    "num_queries": 20,
}
optim_wrapper = {"optimizer": {"lr": 0.02}}
