"""Compares what a program computes with its reference."""
