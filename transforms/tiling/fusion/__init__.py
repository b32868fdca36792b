"""Decides which ops become one kernel."""
