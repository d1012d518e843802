"""Data pipeline transforms and mosaic augmentation."""
