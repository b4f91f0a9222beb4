"""The log: event models, error codes, canonical JSON and sessions. Every layer may import it."""
