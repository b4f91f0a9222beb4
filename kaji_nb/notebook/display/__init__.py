"""Showing work in a cell."""
