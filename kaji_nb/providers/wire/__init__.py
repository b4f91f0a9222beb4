"""The wire formats of the models' servers."""
