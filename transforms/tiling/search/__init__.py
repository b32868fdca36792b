"""Proposers of schedules, one for each kind of kernel."""
