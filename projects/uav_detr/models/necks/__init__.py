"""Necks: they fuse the backbone's feature maps."""
