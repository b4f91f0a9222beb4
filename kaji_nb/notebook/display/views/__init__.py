"""The ways to show a running turn: one for each kind of front end."""
