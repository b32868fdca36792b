"""Turns subgraphs into calls of deduplicated leaf functions."""
