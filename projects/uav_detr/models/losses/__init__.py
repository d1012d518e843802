"""Targets, matching, denoising and losses, all of fixed shape."""
