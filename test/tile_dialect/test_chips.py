"""What each chip says that it has."""

from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510, CHIPS
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Space


def test_a_chip_tells_what_it_has():
    old, new = CHIP_2201, CHIP_3510
    assert set(new.spaces) - set(old.spaces) == {Space.L0SCALEA, Space.L0SCALEB, Space.SSBUF}
    assert set(old.matmul_types) - set(new.matmul_types) == {DType.I4}
    assert [DType.HIF8 in chip.types for chip in (old, new)] == [False, True]
    assert [chip.has_path(Space.L0C, Space.UB) for chip in (old, new)] == [False, True]
    assert [chip.has_path(Space.L1, Space.GM) for chip in (old, new)] == [True, False]
    assert [(Space.L0C, Space.UB) in chip.paths for chip in CHIPS.values()] == [False, True]
