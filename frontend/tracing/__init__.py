"""`tl.jit`: traces a NumPy function through the dispatch protocols of NumPy."""
