"""The libraries that run a network, one per module. `exported.py` explains how to add one."""
