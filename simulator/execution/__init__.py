"""Runs functions, tasks and instructions, with values or without."""
