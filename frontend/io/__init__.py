"""Programs and arrays in files."""
