"""Tool packs."""
