"""The notebook's cells."""
