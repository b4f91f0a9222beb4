"""MCP servers as a source of tools, through the official SDK."""
