"""The turn loop and the tool pipeline. It knows no vendor and no notebook."""
