"""Running a turn while its cell blocks: the threads, the pump, and questions for the user."""
