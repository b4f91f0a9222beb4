"""Thousands of turns in one real kernel, with seeded faults. docs/contributing/soak.md lists them, and the checks."""
