"""`map` in IPython: its card, and the settings and tape of the notebook."""
