"""One module for each data library. `kinds.ADAPTERS` lists them, and each is imported on first use."""
