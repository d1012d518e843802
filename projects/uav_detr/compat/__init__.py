"""Adapters for mmcv and MMEngine, including all access to their private state."""
