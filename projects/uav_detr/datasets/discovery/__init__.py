"""Detecting the format and the splits of a dataset on disk."""
