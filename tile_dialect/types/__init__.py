"""Tensor types, attributes, indices and number formats, as plain data."""
