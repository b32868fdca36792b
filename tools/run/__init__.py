"""`tile-run`, and its summary."""
