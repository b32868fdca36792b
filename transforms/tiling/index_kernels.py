"""Kernels for the index family."""

from __future__ import annotations

from .emission import Tilers

TILERS: Tilers = {}
