"""Models: one file per wire format, and the embedded one."""
