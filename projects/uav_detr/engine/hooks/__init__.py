"""Hooks with one job each. configs/_base_/default_runtime.py lists those that a stock hook can replace."""
