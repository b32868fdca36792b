"""Turns ops on whole tensors into loops over tiles."""
