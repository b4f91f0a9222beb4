"""What every layer uses: errors, keys, text and files."""
