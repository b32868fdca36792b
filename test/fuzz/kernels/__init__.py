"""Random Python programs for `tl.jit` and the builder, against plain NumPy."""
