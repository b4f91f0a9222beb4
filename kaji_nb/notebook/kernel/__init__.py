"""IPython's internals, and questions to the user."""
