"""The cost model, and the least work that a program needs."""
