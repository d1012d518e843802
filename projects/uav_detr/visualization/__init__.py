"""Drawn images, plots and the report."""
