"""The tools that a model gets in a kernel."""
