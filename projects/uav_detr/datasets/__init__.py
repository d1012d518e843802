"""Reading, splitting and converting datasets, and the training data pipeline."""
