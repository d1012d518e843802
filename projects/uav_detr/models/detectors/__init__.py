"""Detectors. RT-DETR, FUR-DETR and ZY-DETR are configs of `RTDETR`."""
