"""The magics and their settings. Loading the extension imports only this, so it stays light."""
