"""Lazy registration of our modules, because importing them takes seconds."""

from importlib import import_module


def register_parts() -> None:
    """Import `uav_detr.register`, which is also the fastest way to import PyTorch and MMDetection."""
    import_module("..register", __package__)
