"""The vector kernels of the ops that cannot be fused, each written for its family."""
