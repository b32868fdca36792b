"""Several ranks that run one program: their shared memory, their turns, and the reference."""
