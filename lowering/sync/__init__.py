"""Places the flags and barriers of a leaf."""
