"""Loading configs, and resolving them against options and datasets."""
