"""The files and frames that we read and write."""
