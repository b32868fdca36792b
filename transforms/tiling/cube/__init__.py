"""Matmuls and convolutions: the search for their tiles, and their loops on the cube cores."""
