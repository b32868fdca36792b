"""Searches for each kernel's tile on the simulator, and stores what it finds."""
