"""Passes tiles between a cube core and its vector cores through rings of slots in gm."""
