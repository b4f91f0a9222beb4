"""DeepSeek Harness session logs, as events."""
