"""Kernels for the sort family."""

from __future__ import annotations

from .emission import Tilers

TILERS: Tilers = {}
