"""Scoring protocols, result files and model complexity."""
