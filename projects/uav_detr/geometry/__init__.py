"""Resizing, tiling and box merging, in NumPy and OpenCV only."""
