"""Inference-time rewrites of a trained model, its export to ONNX and OpenVINO, and verification of the result."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
