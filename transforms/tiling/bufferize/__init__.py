"""Gives whole tensors their buffers in global memory."""
