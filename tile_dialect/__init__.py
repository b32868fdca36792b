"""The `tile` dialect: its types and ops, their semantics, the chips, and diagnostics."""
