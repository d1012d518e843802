"""Stateless tensor operators."""
