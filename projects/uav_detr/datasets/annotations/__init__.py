"""The dataset index, its records, class names and validation."""
