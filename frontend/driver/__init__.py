"""Compiles and runs a module for a command or a Python caller."""
