"""Finds races, overwrites and breaches of a chip's rules."""
