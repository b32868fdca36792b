"""Addresses for the buffers of a leaf, and spills where they do not fit."""
