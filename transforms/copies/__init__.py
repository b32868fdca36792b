"""Expands the copies that index or reshape global memory."""
