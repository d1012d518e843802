"""The optimizer wrapper, Muon, parameter groups and the learning rate scheduler."""
