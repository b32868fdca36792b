"""Index spaces as plain data: maps between them, conditions on them, and their tiles."""
