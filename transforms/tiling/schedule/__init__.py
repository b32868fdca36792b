"""What follows from a schedule: its loop nest, its footprint, and the work that masks leave."""
