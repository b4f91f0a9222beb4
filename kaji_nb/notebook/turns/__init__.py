"""From a prompt in a cell to its turn, live or replayed."""
