"""Reading and writing detection results files."""
