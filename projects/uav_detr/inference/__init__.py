"""Inference on images and video. Only the PyTorch runtimes, the exporter and the explainer import torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
