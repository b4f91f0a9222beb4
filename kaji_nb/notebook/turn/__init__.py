"""From one prompt to one finished turn."""
