"""Facts about the instructions and loops of a leaf, which several stages share."""
