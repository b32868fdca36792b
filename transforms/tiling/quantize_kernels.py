"""Kernels for the quantize family."""

from __future__ import annotations

from .emission import Tilers

TILERS: Tilers = {}
