"""Table rows that run the command line of Ultralytics."""
