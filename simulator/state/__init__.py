"""What a run is made of, as data: memories, regions, steps, the task graph and the hazard log."""
