"""This computer: its limits, its files, and what a run costs it."""
