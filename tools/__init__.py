"""The `tile-opt` and `tile-run` commands."""
