"""Reading and writing images, video and streams."""
