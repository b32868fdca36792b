"""Fuses chains of vector ops into kernels, and chooses their tiles."""
