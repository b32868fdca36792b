"""Passes from `tile` to `tile`."""
