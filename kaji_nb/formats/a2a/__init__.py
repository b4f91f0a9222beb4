"""The frames of A2A, and a task as events."""
