"""Speed and size. Run `python -m benchmarks` from the checkout."""
