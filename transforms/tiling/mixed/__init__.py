"""Fuses matmuls with vector ops into kernels for a cube core and its two vector cores."""
