"""A time that no schedule of a computation can beat."""

from __future__ import annotations

from collections.abc import Mapping

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core, Space


def lower_bound(
    chip: Chip, arithmetic: Mapping[Core, float], input_bytes: int, output_bytes: int
) -> float:
    """The cycles of the launch, and then of the arithmetic or of the traffic to and from HBM."""
    hbm = (input_bytes + max(output_bytes - chip.l2_size, 0)) / chip.hbm_rate
    spread = max(hbm, *(cycles / chip.cores[core] for core, cycles in arithmetic.items()))
    on_many = chip.cycles(chip.launch_us) + spread
    if all(arithmetic.values()):
        return on_many
    # One core launches sooner, but has only its own paths to global memory.
    load = max(path.rate for (source, _), path in chip.paths.items() if source is Space.GM)
    store = max(path.rate for (_, target), path in chip.paths.items() if target is Space.GM)
    # A cube core stores through two pipes at once.
    alone = max(hbm, input_bytes / load, output_bytes / (2 * store), *arithmetic.values())
    return min(on_many, chip.cycles(chip.single_core_launch_us) + alone)
