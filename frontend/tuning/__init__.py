"""Searches for each kernel's schedule on the simulator, and stores what it finds."""
