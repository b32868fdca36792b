"""The ops on whole tensors of a function, and the groups of them that kernels hold."""
