"""What the passes on hand-written and imported tile graphs are made of."""
