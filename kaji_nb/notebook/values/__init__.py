"""The user's objects: summaries, fingerprints and snapshots."""
