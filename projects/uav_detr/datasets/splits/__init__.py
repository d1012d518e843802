"""Splitting a dataset by scene."""
