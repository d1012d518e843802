"""Multi-object tracking, track-guided tiling and range estimation."""
