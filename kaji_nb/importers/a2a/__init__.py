"""A2A 1.0 and 0.3 as events, for captures and for the live client."""
