"""From tiles to buffers and instructions."""
