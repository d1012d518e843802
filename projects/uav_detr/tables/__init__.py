"""Comparison tables: counting, timing, training and rendering."""
