"""This computer: its limits, its files and its libraries."""
