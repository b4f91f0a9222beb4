"""Thousands of turns in one real kernel, with seeded faults. See docs/contributing/soak.md."""
