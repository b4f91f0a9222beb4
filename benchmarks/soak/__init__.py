"""Thousands of turns in one real kernel, with seeded faults. docs/soak.md lists them, and the checks."""
