"""Kernels whose times on real chips are published, and `npu` programs that rebuild them.

The JSON files hold figures from the repositories that each row names as its `source`.
"""
