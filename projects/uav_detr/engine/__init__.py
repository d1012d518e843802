"""Training: the runner, the loop, hooks and optimizers."""
