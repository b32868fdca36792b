"""`tile-opt`, and its targets."""
