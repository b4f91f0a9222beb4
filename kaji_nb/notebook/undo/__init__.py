"""What a turn changed, and how to take it back."""
