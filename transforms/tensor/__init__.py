"""Rewrite patterns on graphs of whole tensors."""
