"""The work of a kernel as ops on tiles, before any tile size or loop order is known."""
