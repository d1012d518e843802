"""Generated images and videos with exact ground truth."""
