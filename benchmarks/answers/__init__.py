"""How often the agent is right: real questions, put to a real model through the magic."""
