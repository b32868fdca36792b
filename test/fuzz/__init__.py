"""Random programs against NumPy, and mutants against the simulator. See docs/testing.md."""
