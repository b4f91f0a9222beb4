"""Sending a request: retries, explained failures and prices."""
