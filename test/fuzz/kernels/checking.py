"""The program of each seed: an even one is for `tl.jit`, and an odd one for the builder."""

import traceback
from random import Random

import numpy as np

from . import built, jitted
from .outcome import Outcome


def outcome_of(seed):
    try:
        with np.errstate(all="ignore"):
            return (jitted, built)[seed % 2].check(Random(seed), seed)
    except Exception:
        return Outcome("", traceback.format_exc())
