"""The parts that are sold, and what a user may change in one. docs/chips.md has the sources.

A chip is described by a `base`, which is a part or an architecture, and by settings that differ
from it. A TOML file, a module's `tile.chip` and a tuning file all hold such a description.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..diagnostics import suggestion
from .units import Core, Space

if TYPE_CHECKING:
    from ..chips import Chip

BASE = "base"
Settings = Mapping[str, float]
Description = Mapping[str, str | float]


class Part(NamedTuple):
    arch: int
    settings: Settings
    """How it differs from the default chip of its architecture."""


PARTS = {
    "910B1": Part(2201, {}),
    "910B2": Part(2201, {"mhz": 1800}),
    "910B3": Part(2201, {"mhz": 1800, "cube_cores": 20}),
    "910B4": Part(
        2201, {"mhz": 1500, "cube_cores": 20, "gm_gib": 32, "l2_mib": 96, "hbm_gb_per_s": 750}
    ),
    "950PR_9579": Part(3510, {"cube_cores": 28, "hbm_gb_per_s": 1430}),
    "950PR_9589": Part(3510, {}),
    "950PR_9599": Part(3510, {"cube_cores": 36}),
    "950DT_9572": Part(3510, {"cube_cores": 28, "hbm_gb_per_s": 3700, "gm_gib": 96}),
    "950DT_9581": Part(3510, {"hbm_gb_per_s": 4220, "gm_gib": 144}),
    "950DT_9582": Part(3510, {"hbm_gb_per_s": 3220, "gm_gib": 96}),
}


class _Range(NamedTuple):
    least: int
    most: int
    is_whole: bool = True


_RANGES = {
    "cube_cores": _Range(1, 256),
    "mhz": _Range(100, 10_000),
    "gm_gib": _Range(1, 4096),
    "l2_mib": _Range(1, 4096),
    "ub_kib": _Range(64, 4096),
    "l1_kib": _Range(256, 8192),
    "l0a_kib": _Range(32, 1024),
    "l0b_kib": _Range(32, 1024),
    "l0c_kib": _Range(64, 2048),
    "hbm_gb_per_s": _Range(1, 100_000, is_whole=False),
    "l2_gb_per_s": _Range(1, 100_000, is_whole=False),
    "link_gb_per_s": _Range(1, 100_000, is_whole=False),
    "launch_us": _Range(0, 1000, is_whole=False),
    "task_pickup_us": _Range(0, 1000, is_whole=False),
}
_SIZES = {
    "gm_gib": (Space.GM, 2**30),
    **{f"{x}_kib": (x, 2**10) for x in (Space.UB, Space.L1, Space.L0A, Space.L0B, Space.L0C)},
}


class DescriptionError(ValueError):
    """One entry of a description is wrong. Whoever read it adds the location."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def part_name(name: object) -> str:
    """As `PARTS` spells it. An architecture stands for its default part."""
    spelled = str(name).upper().removeprefix("ASCEND")
    defaults = {str(part.arch): own for own, part in PARTS.items() if not part.settings}
    if (found := defaults.get(spelled, spelled)) not in PARTS:
        known = ", ".join((*defaults, *PARTS))
        raise DescriptionError(
            BASE, f"there is no architecture {name!r}, and no such part; there are {known}"
        )
    return found


def read_description(description: Mapping[str, object]) -> tuple[str, Settings]:
    """Its base and its settings. Raises `DescriptionError`."""
    settings = {key: _checked(key, x) for key, x in sorted(description.items()) if key != BASE}
    if BASE not in description:
        raise DescriptionError(BASE, f"'{BASE}' must name the part to change, such as \"910B2\"")
    return part_name(description[BASE]), settings


def _checked(key: str, value: object) -> float:
    if key not in _RANGES:
        hint = suggestion(key, [BASE, *_RANGES]) or f"; there are {', '.join(_RANGES)}"
        raise DescriptionError(key, f"there is no setting {key!r}{hint}")
    least, most, is_whole = _RANGES[key]
    if (type(value) is int or (type(value) is float and not is_whole)) and least <= value <= most:
        return value if is_whole else float(value)
    kind = "a whole number" if is_whole else "a number"
    raise DescriptionError(key, f"'{key}' must be {kind} from {least} to {most}, not {value!r}")


def with_settings(chip: Chip, settings: Settings) -> Chip:
    """What is outside the cores keeps its speed, in seconds, when their clock changes."""
    mhz = int(settings.get("mhz", chip.mhz))
    cube_cores = int(settings.get("cube_cores", chip.cores[Core.AIC]))
    launch_us = settings.get("launch_us", chip.launch_us)

    def rate(key: str, before: float) -> float:
        return settings[key] * 1000 / mhz if key in settings else before * (chip.mhz / mhz)

    resized = {
        space: replace(chip.memories[space], size=int(settings[key]) * unit)
        for key, (space, unit) in _SIZES.items()
        if key in settings
    }
    return replace(
        chip,
        mhz=mhz,
        cores={Core.AIC: cube_cores, Core.AIV: 2 * cube_cores},
        memories={**chip.memories, **resized},
        l2_size=int(settings["l2_mib"]) * 2**20 if "l2_mib" in settings else chip.l2_size,
        hbm_rate=rate("hbm_gb_per_s", chip.hbm_rate),
        l2_rate=rate("l2_gb_per_s", chip.l2_rate),
        link_rate=rate("link_gb_per_s", chip.link_rate),
        link_latency=round(chip.link_latency * mhz / chip.mhz),
        launch_us=launch_us,
        single_core_launch_us=min(chip.single_core_launch_us, launch_us),
        task_pickup_us=settings.get("task_pickup_us", chip.task_pickup_us),
    )
