"""Each command parses its line, calls down, and prints."""
