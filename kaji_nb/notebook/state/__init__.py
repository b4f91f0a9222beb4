"""What lasts between turns."""
