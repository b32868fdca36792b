"""The `--max-...` flags that both commands have."""

from __future__ import annotations

import argparse
import re
from contextlib import AbstractContextManager
from functools import partial

from ..tile_dialect.host.limits import Limit, limits

_AMOUNT = re.compile(r"([0-9][0-9,_]{0,30})(?:e([0-9]{1,2}))? ?([KMGT]iB)?")
_UNITS = {None: 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def add_limit_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits (N is as in 5000, 1e12 or 16GiB)")
    for limit in Limit:
        group.add_argument(
            limit.flag,
            metavar="N",
            type=partial(_amount, limit),
            default=limit.current,
            help=f"{limit.subject} (default: {limit.spelled(limit.default)})",
        )


def limited_by(flags: argparse.Namespace) -> AbstractContextManager[None]:
    return limits(**{limit.keyword: getattr(flags, f"max_{limit.keyword}") for limit in Limit})


def _amount(limit: Limit, text: str) -> int:
    if (match := _AMOUNT.fullmatch(text)) is None:
        raise argparse.ArgumentTypeError(f"expected the like of 5000, 1e12 or 16GiB, not '{text}'")
    amount = int(match[1].replace(",", "").replace("_", "")) * 10 ** int(match[2] or 0)
    amount *= _UNITS[match[3]]
    if not 1 <= amount <= limit.ceiling:
        raise argparse.ArgumentTypeError(f"expected from 1 to {limit.ceiling:,}, not '{text}'")
    return amount
