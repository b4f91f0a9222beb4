"""Running recorded turns again: tapes, matching and trust."""
