"""Breaks compiled programs in small ways, to see that the simulator notices."""
