"""Settings, options and prompts."""
