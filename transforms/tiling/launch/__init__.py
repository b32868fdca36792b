"""Replaces the tensor ops of a function by the kernels that compute them."""
