"""Writes the leaves of a compiled module in the languages of the vendor's tools."""
