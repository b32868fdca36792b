"""Splits a leaf that has both cube and vector work into a program for each core."""
