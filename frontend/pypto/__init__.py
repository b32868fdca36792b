"""Imports the JSON graphs that PyPTO dumps. docs/pypto.md says what is kept and refused."""
