"""Finds races and overwrites."""
