"""The `tile` dialect: its types and ops, their meaning, the chips, and diagnostics."""
