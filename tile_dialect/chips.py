"""The chips, as data. Cycles are core cycles, and rates are bytes per cycle.

docs/timing.md gives the source of the figures and says which are fitted or assumed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from xdsl.dialects.builtin import (
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from .diagnostics import CompileError
from .dtypes import DType
from .hardware.device_rules import RULES_2201, RULES_3510, DeviceRules
from .hardware.parts import (
    BASE,
    PARTS,
    Description,
    DescriptionError,
    read_description,
    with_settings,
)
from .hardware.units import REPEAT_BYTES, Core, Pipe, Space, VectorClass
from .types.attributes import is_integer

__all__ = ["CHIPS", "Chip", "Core", "Pipe", "Space"]

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


@dataclass(frozen=True)
class Memory:
    size: int
    alignment: int
    reserved: int = 0
    """Bytes at the top that our planner leaves free, for the vendor's library to write to."""
    enforces_reserve: bool = False
    """Whether the chip itself keeps every program out of those bytes."""

    @property
    def free(self) -> int:
        """What our passes may use."""
        return self.size - self.reserved

    @property
    def addressable(self) -> int:
        """What any program may use."""
        return self.free if self.enforces_reserve else self.size


@dataclass(frozen=True)
class Path:
    """A way between two memories of one core, or between one of them and global memory."""

    rate: float
    latency: int
    hbm_efficiency: float = 1.0
    """The part of `Chip.hbm_rate` that loads on this path reach."""
    short_row_bytes: float = 0.0
    """What HBM spends on a row beside its bytes. It falls to 0 as the row grows to a line."""
    same_address_cycles: float = 0.0
    """Loads of one address take turns: this long for each line or shorter row."""


@dataclass(frozen=True)
class VectorRate:
    fixed: float
    slope: float
    """Cycles for each repeat."""


@dataclass(frozen=True, eq=False)
class Chip:
    arch: int
    cores: Mapping[Core, int]
    mhz: int
    memories: Mapping[Space, Memory]
    paths: Mapping[tuple[Space, Space], Path]
    rules: DeviceRules

    hbm_rate: float
    hbm_sector: int
    """The least that HBM moves for a row that bypasses L2."""
    write_back_cost: float
    """The time that HBM takes for a dirty byte between reads, over that for a read one."""
    l2_rate: float
    l2_store_cost: float
    """What a byte that is stored takes of that rate, over one that is loaded."""
    l2_latency: int
    """Of a load that finds all its bytes there. Any other has the latency of its path."""
    l2_size: int
    l2_line: int
    gm_burst: int
    split_row_cost: float
    """The cost of a burst that a row touches only by being unaligned, over that of any other."""
    gm_issue: int
    """The least that a global copy holds its pipe."""
    gm_row_cycles: float
    """The least that each strided row of a global copy costs."""
    link_rate: float
    """What the copies that one chip makes to and from the others share."""
    link_latency: int
    """What such a copy's result takes longer to be visible."""

    launch_us: float
    single_core_launch_us: float
    task_pickup_us: float
    queue_depth: int
    cross_core_delay: int
    """From the set of a flag on one core until another core sees it."""

    matmul_depth: Mapping[DType, int]
    """For each input type, the k of the 16 x k x 16 multiply-adds that one cycle does."""
    matmul_fixed: int
    matmul_limit: int
    """The largest m, k or n of one instruction."""
    has_tf32: bool
    """Whether a matmul can round f32 operands to 10 mantissa bits."""
    converts_feature_maps: bool
    """Whether the cube's loads and stores can turn NCHW into NC1HWC0 and back."""
    vector: Mapping[VectorClass, VectorRate]

    ordered_pipes: frozenset[Pipe]
    """Pipes whose instructions never overlap, and so need no barrier between them."""
    overlapping_matmul_fractals: int
    """A matmul with fewer result fractals may overlap the next one. Larger ones are ordered."""

    description: Description = field(default_factory=dict[str, str | float])
    """Its part, and what a user has changed in that. Empty for the chips of `CHIPS`."""

    @property
    def spaces(self) -> tuple[Space, ...]:
        return tuple(space for space in Space if space in self.memories)

    @property
    def types(self) -> tuple[DType, ...]:
        return tuple(dtype for dtype in DType if self.arch in dtype.archs)

    @property
    def matmul_types(self) -> tuple[DType, ...]:
        """What the operands of a matmul may be."""
        return tuple(dtype for dtype in DType if dtype in self.matmul_depth)

    @property
    def joins_cores(self) -> bool:
        """Whether a cube core and its vector cores pass tiles directly, and need no rings in gm."""
        return self.has_path(Space.L0C, Space.UB)

    def has_path(self, source: Space, target: Space) -> bool:
        """Whether one copy goes from one memory to the other."""
        return (source, target) in self.paths

    def streaming_rate(self, read: float, written: float) -> float:
        """What HBM leaves for the reads of a kernel, once its writes have no room in L2."""
        overflow = max(1 - self.l2_size / max(read + written, 1), 0)
        evicted = overflow * written * self.write_back_cost
        return self.hbm_rate / (1 + evicted / read) if read else self.hbm_rate

    def cycles(self, microseconds: float) -> float:
        return microseconds * self.mhz

    def __str__(self) -> str:
        changes = ", ".join(f"{key} = {x}" for key, x in self.description.items() if key != BASE)
        return f"{self.description.get(BASE, self.arch)}{' with ' * bool(changes)}{changes}"


# Assumed: 32 vector registers, and one of them loaded or stored in a cycle.
_REGISTERS = Memory(32 * REPEAT_BYTES, REPEAT_BYTES)
_REGISTER_PATH = Path(REPEAT_BYTES, 10)

_CUBE_LOAD_2201 = Path(87, 550, hbm_efficiency=0.9, short_row_bytes=54, same_address_cycles=0.42)

CHIP_2201 = Chip(
    arch=2201,
    cores={Core.AIC: 24, Core.AIV: 48},
    mhz=1850,
    memories={
        Space.GM: Memory(64 * GIB, 1),
        Space.UB: Memory(192 * KIB, 32, reserved=8 * KIB),
        Space.L1: Memory(512 * KIB, 32),
        Space.L0A: Memory(64 * KIB, 512),
        Space.L0B: Memory(64 * KIB, 512),
        Space.L0C: Memory(128 * KIB, 512),
        Space.BIAS: Memory(1 * KIB, 64),
        Space.FIXBUF: Memory(2 * KIB, 128),
        Space.REG: _REGISTERS,
    },
    paths={
        (Space.GM, Space.UB): Path(110, 550, short_row_bytes=21, same_address_cycles=0.42),
        (Space.GM, Space.L1): _CUBE_LOAD_2201,
        (Space.GM, Space.L0A): _CUBE_LOAD_2201,
        (Space.GM, Space.L0B): _CUBE_LOAD_2201,
        (Space.UB, Space.GM): Path(64, 200),
        (Space.UB, Space.UB): Path(256, 24),
        (Space.UB, Space.REG): _REGISTER_PATH,
        (Space.REG, Space.UB): _REGISTER_PATH,
        (Space.L1, Space.GM): Path(86, 200),
        (Space.L1, Space.L1): Path(128, 28),
        (Space.L1, Space.L0A): Path(256, 28),
        (Space.L1, Space.L0B): Path(128, 28),
        (Space.L1, Space.BIAS): Path(32, 20),
        (Space.L1, Space.FIXBUF): Path(32, 20),
        (Space.L0C, Space.GM): Path(86, 200),
        (Space.L0C, Space.L1): Path(128, 20),
    },
    rules=RULES_2201,
    hbm_rate=811,
    hbm_sector=256,
    write_back_cost=1.65,
    l2_rate=2811,
    l2_store_cost=0.4,
    l2_latency=140,
    l2_size=192 * MIB,
    l2_line=512,
    gm_burst=512,
    split_row_cost=0.95,
    gm_issue=21,
    gm_row_cycles=3.3,
    link_rate=106,
    link_latency=1850,
    launch_us=6.0,
    single_core_launch_us=0.5,
    task_pickup_us=0.8,
    queue_depth=32,
    cross_core_delay=700,
    matmul_depth={DType.F16: 16, DType.BF16: 16, DType.F32: 4, DType.I8: 32, DType.I4: 64},
    matmul_fixed=10,
    matmul_limit=4095,
    has_tf32=False,
    converts_feature_maps=False,
    vector={
        VectorClass.BINARY: VectorRate(24, 2),
        VectorClass.SIMPLE: VectorRate(26, 1),
        VectorClass.EXP: VectorRate(31, 2),
        VectorClass.LN: VectorRate(33, 2),
        VectorClass.SQRT: VectorRate(39, 2),
        VectorClass.DIV: VectorRate(31, 4),
        VectorClass.RSQRT: VectorRate(24, 1),
        VectorClass.CAST: VectorRate(32, 2),
        VectorClass.REDUCE: VectorRate(46, 7),
        VectorClass.BLOCK_REDUCE: VectorRate(35, 1),
        VectorClass.GROUP_SORT: VectorRate(20, 122),
        VectorClass.MERGE_SORT: VectorRate(20, 78),
    },
    ordered_pipes=frozenset({Pipe.S}),
    overlapping_matmul_fractals=10,
)

CHIP_3510 = Chip(
    arch=3510,
    cores={Core.AIC: 32, Core.AIV: 64},
    mhz=1650,
    memories={
        Space.GM: Memory(128 * GIB, 1),
        Space.UB: Memory(256 * KIB, 32, reserved=8 * KIB, enforces_reserve=True),
        Space.L1: Memory(512 * KIB, 32),
        Space.L0A: Memory(64 * KIB, 512),
        Space.L0B: Memory(64 * KIB, 512),
        Space.L0C: Memory(256 * KIB, 512),
        Space.L0SCALEA: Memory(4 * KIB, 32),
        Space.L0SCALEB: Memory(4 * KIB, 32),
        Space.BIAS: Memory(4 * KIB, 64),
        Space.FIXBUF: Memory(4 * KIB, 128),
        Space.SSBUF: Memory(3 * KIB, 32),
        Space.REG: _REGISTERS,
    },
    paths={
        (Space.GM, Space.UB): Path(100, 600, short_row_bytes=21),
        (Space.GM, Space.L1): Path(100, 600, short_row_bytes=54, same_address_cycles=0.29),
        (Space.UB, Space.GM): Path(42, 200),
        (Space.UB, Space.UB): Path(256, 55),
        (Space.UB, Space.REG): _REGISTER_PATH,
        (Space.REG, Space.UB): _REGISTER_PATH,
        (Space.UB, Space.L1): Path(128, 30),
        (Space.L1, Space.UB): Path(128, 30),
        (Space.L1, Space.L1): Path(128, 30),
        (Space.L1, Space.L0A): Path(256, 30),
        (Space.L1, Space.L0B): Path(256, 30),
        (Space.L1, Space.L0SCALEA): Path(32, 30),
        (Space.L1, Space.L0SCALEB): Path(32, 30),
        (Space.L1, Space.BIAS): Path(32, 20),
        (Space.L1, Space.FIXBUF): Path(32, 26),
        (Space.L0C, Space.GM): Path(86, 200),
        (Space.L0C, Space.L1): Path(128, 26),
        (Space.L0C, Space.UB): Path(128, 26),
    },
    rules=RULES_3510,
    hbm_rate=985,
    hbm_sector=128,
    write_back_cost=1.4,
    l2_rate=3152,
    l2_store_cost=1.0,
    l2_latency=500,
    l2_size=128 * MIB,
    l2_line=512,
    gm_burst=128,
    split_row_cost=0.34,
    gm_issue=39,
    gm_row_cycles=1.4,
    link_rate=119,
    link_latency=1650,
    launch_us=1.0,
    single_core_launch_us=1.0,
    task_pickup_us=0.8,
    queue_depth=32,
    cross_core_delay=100,
    matmul_depth={
        DType.F16: 16,
        DType.BF16: 16,
        DType.F32: 1,
        **dict.fromkeys((DType.I8, DType.F8E4M3, DType.F8E5M2, DType.HIF8), 32),
        **dict.fromkeys((DType.F4E2M1, DType.F4E1M2), 64),
    },
    matmul_fixed=3,
    matmul_limit=4095,
    has_tf32=True,
    converts_feature_maps=True,
    vector={
        VectorClass.BINARY: VectorRate(55, 1.25),
        VectorClass.SIMPLE: VectorRate(54, 1.06),
        VectorClass.EXP: VectorRate(63, 2),
        VectorClass.LN: VectorRate(63, 2),
        VectorClass.SQRT: VectorRate(63, 2),
        VectorClass.DIV: VectorRate(65, 1.9),
        VectorClass.RSQRT: VectorRate(76, 4),
        VectorClass.CAST: VectorRate(55, 2),
        VectorClass.REDUCE: VectorRate(70, 2),
        VectorClass.BLOCK_REDUCE: VectorRate(65, 1),
        VectorClass.GROUP_SORT: VectorRate(20, 122),
        VectorClass.MERGE_SORT: VectorRate(20, 78),
    },
    ordered_pipes=frozenset({Pipe.S, Pipe.V}),
    overlapping_matmul_fractals=10,
)

CHIPS = {chip.arch: chip for chip in (CHIP_2201, CHIP_3510)}
"""The default chip of each architecture."""
ARCH = "tile.arch"
CHIP = "tile.chip"
"""Beside `ARCH`: the description of any other chip."""


def described_chip(description: Mapping[str, object]) -> Chip:
    """Equal descriptions give the very same chip. Raises `DescriptionError`."""
    base, settings = read_description(description)
    return _changed_part(base, tuple(settings.items()))


@cache
def _changed_part(base: str, changes: tuple[tuple[str, float], ...]) -> Chip:
    arch, settings = PARTS[base]
    if not settings and not changes:
        return CHIPS[arch]
    chip = with_settings(CHIPS[arch], {**settings, **dict(changes)})
    return replace(chip, description={BASE: base, **dict(changes)})


def chip_of(module: ModuleOp) -> Chip:
    """The chip that the module records, else 2201."""
    recorded = module.attributes.get(ARCH)
    if recorded is not None and not (is_integer(recorded) and recorded.value.data in CHIPS):
        known = " or ".join(map(str, CHIPS))
        raise CompileError.at(module, f"{ARCH} must be {known}, not {recorded}")
    arch = recorded.value.data if is_integer(recorded) else None
    if (entries := module.attributes.get(CHIP)) is None:
        return CHIPS[arch or CHIP_2201.arch]
    if not isinstance(entries, DictionaryAttr):
        raise CompileError.at(module, f"{CHIP} must be a dictionary, not {entries}")
    try:
        chip = described_chip({key: _plain(value) for key, value in entries.data.items()})
    except DescriptionError as error:
        raise CompileError.at(module, f"{CHIP}: {error}") from None
    if arch != chip.arch:
        raise CompileError.at(module, f"for {chip}, {ARCH} must be {chip.arch}")
    return chip


def record_chip(module: ModuleOp, chip: Chip) -> None:
    module.attributes[ARCH] = IntegerAttr(chip.arch, i64)
    if chip.description:
        entries = {key: _attribute(value) for key, value in chip.description.items()}
        module.attributes[CHIP] = DictionaryAttr(entries)
    else:
        module.attributes.pop(CHIP, None)


def _plain(attribute: Attribute) -> object:
    if is_integer(attribute) or isa(attribute, FloatAttr):
        return attribute.value.data
    return attribute.data if isinstance(attribute, StringAttr) else str(attribute)


def _attribute(value: str | float) -> Attribute:
    if isinstance(value, str):
        return StringAttr(value)
    return IntegerAttr(value, i64) if isinstance(value, int) else FloatAttr(value, f64)
