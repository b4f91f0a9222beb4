"""Stored and outside formats in, events out."""
