"""File, process and device utilities that depend on no other package."""
