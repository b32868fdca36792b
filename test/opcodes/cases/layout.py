"""The layout family, on whole tensors and in leaves written by hand."""

import numpy as np

from support import memref_type, tensor_type
from support.convolution import fractal_z, in_blocks
from support.opcode_cases import Case, at, misuse, on_tensors, on_tiles, ub

rng = np.random.default_rng(0)


def data(*shape, dtype=np.float32):
    return rng.integers(1, 120, shape).astype(dtype)


def nc1hwc0(x, groups=1):
    """Also with a depth axis after N."""
    return in_blocks(np.moveaxis(x, -3, 1), groups=groups)


def joined(x):
    blocks = [x[..., c1, :, :, c0] for c1 in range(x.shape[-4]) for c0 in range(x.shape[-1])]
    return np.stack(blocks, -3)


def stored(opcode, x, use, target, expected, load="", tile=ub):
    """Loads x as one tile, and stores it into `target` by the op."""
    text = f"""
        func.func @f(%x: {memref_type(x)}, %y: {memref_type(target)}) {{
          %t = tile.copy_in %x{[0] * x.ndim} {load} : ({memref_type(x)}) -> {tile(x)}
          tile.{opcode} %t, %y{use} : ({tile(x)}, {memref_type(target)}) -> ()
          func.return
        }}"""
    return Case(opcode, text, [x, target], [expected])


def loaded(opcode, x, use, tile, expected):
    """Loads a tile by the op, and stores its valid part over -1."""
    target = np.full(tile, -1, x.dtype)
    text = f"""
        func.func @f(%x: {memref_type(x)}, %y: {memref_type(target)}) {{
          %t = tile.{opcode} %x{use} : ({memref_type(x)}) -> {ub(target)}
          tile.copy_out %t, %y{[0] * len(tile)} : ({ub(target)}, {memref_type(target)}) -> ()
          func.return
        }}"""
    return Case(opcode, text, [x, target], [at(target, [0] * len(tile), expected)])


def whole(opcode, x, attributes, expected, **tiles):
    return on_tensors(opcode, x if isinstance(x, list) else [x], attributes, expected, tiles=tiles)


def blank(*shape, dtype=np.float32):
    return np.full(shape, -1, dtype)


MATRIX, LARGE = data(11, 70), data(1500, 2100, dtype=np.int16)
CUBE, FIVE = data(5, 7, 19), data(2, 3, 4, 5, 6, dtype=np.int8)
LONGS = data(6, 5, 9, dtype=np.int64)
MAP, MAP_3D = data(2, 20, 5, 3, dtype=np.float16), data(2, 3, 10, 4, 3)
BIG_MAP = data(2, 35, 70, 90, dtype=np.float16)
WEIGHTS, WEIGHTS_3D = data(20, 11, 3, 2), data(18, 9, 2, 2, 3)
BLOCKED, BLOCKED_3D = data(2, 3, 5, 3, 8), data(2, 2, 2, 3, 3, 16, dtype=np.float16)
SMALL = {"vec_tile": (4, 24)}

IN_A_LOOP = """
    !x = memref<2x20x5x3xf16>
    !y = memref<2x2x5x3x16xf16>
    !t = tensor<2x16x5x3xf16, #tile.space<ub>>
    func.func @f(%x: !x, %y: !y) {
      %c0 = arith.constant 0 : index
      %c16 = arith.constant 16 : index
      %c20 = arith.constant 20 : index
      scf.for %c = %c0 to %c20 step %c16 {
        %left = arith.subi %c20, %c : index
        %channels = arith.minsi %left, %c16 : index
        %t = tile.copy_in %x[0, %c, 0, 0] valid [2, %channels, 5, 3] : (!x) -> !t
        tile.nchw2nc1hwc0 %t, %y[0, %c, 0, 0] : (!t, !y) -> ()
      }
      func.return
    }"""

WHOLE_INTO_MEMREF = """
    func.func @f(%x: tensor<2x20x5x3xf16>, %y: memref<3x3x5x4x16xf16>) {
      tile.nchw2nc1hwc0 %x, %y[1, 16, 0, 1] : (tensor<2x20x5x3xf16>, memref<3x3x5x4x16xf16>) -> ()
      func.return
    }"""
ROOMY = blank(3, 3, 5, 4, 16, dtype=np.float16)

CASES = [
    whole("transpose_vnchwconv", MATRIX, "", MATRIX.T, **SMALL),
    whole("transpose_vnchwconv", LARGE, "", LARGE.T),
    whole("transpose_vnchwconv", LARGE[:400], "", LARGE[:400].T, vec_tile=(512, 512)),
    whole("transpose_vnchwconv", FIVE, "", FIVE.swapaxes(3, 4)),
    on_tiles("transpose_vnchwconv", [MATRIX], [[9, 33]], "", (70, 11), MATRIX[:9, :33].T),
    whole("transpose_movein", CUBE, "{axes = [0, 1]}", CUBE.swapaxes(0, 1), **SMALL),
    loaded(
        "transpose_movein",
        CUBE,
        "[1, 2, 3] valid [4, 3, 16] {axes = [0, -2]}",
        (5, 3, 16),
        CUBE[1:4, 2:6, 3:].swapaxes(0, 1),
    ),
    whole("transpose_moveout", FIVE, "{axes = array<i64: 3, 1>}", FIVE.swapaxes(1, 3)),
    stored(
        "transpose_moveout",
        CUBE,
        "[1, 2, 0] {axes = [0, 1]}",
        blank(9, 7, 19),
        at(blank(9, 7, 19), (1, 2, 0), CUBE[:4, :, :10].swapaxes(0, 1)),
        load="valid [4, 7, 10]",
    ),
    whole("permute", FIVE, "{perm = [2, 0, 3, 1, 4]}", FIVE.transpose(2, 0, 3, 1, 4), **SMALL),
    loaded(
        "permute",
        FIVE,
        "[1, 0, 1, 2, 0] {perm = [1, 2, 0, 3]}",
        (2, 3, 3, 6),
        FIVE[1, :, 1:3, 2:].transpose(1, 2, 0, 3),
    ),
    whole("permute_element", FIVE, "{perm = [1, 4, 3, 0, 2]}", FIVE.transpose(1, 4, 3, 0, 2)),
    whole("permute_element", BIG_MAP, "{perm = [0, 3, 2, 1]}", BIG_MAP.transpose(0, 3, 2, 1)),
    whole("permute_element", LONGS, "{perm = [2, 0, 1]}", LONGS.transpose(2, 0, 1), **SMALL),
    loaded("permute_element", MATRIX, "[2, 30] {perm = [1, 0]}", (40, 8), MATRIX[2:10, 30:].T),
    whole("compact", MATRIX, "", MATRIX[:, :1], **SMALL),
    on_tiles("compact", [MATRIX], [[9, 33]], "", (11, 1), MATRIX[:9, :1]),
    whole("concat", [CUBE, CUBE[:, :2]], "{axis = -2}", np.hstack([CUBE, CUBE[:, :2]]), **SMALL),
    whole("concat", [LARGE[:300, :77], LARGE[:300, 77:77], LARGE[:300, 77:]], "", LARGE[:300]),
    on_tiles(
        "concat",
        [MATRIX, MATRIX[:, 3:8].copy()],
        [[11, 33], [9, 4]],
        "{axis = 1}",
        (11, 75),
        np.hstack([MATRIX[:9, :33], MATRIX[:9, 3:7]]),
    ),
    whole("nchw2nc1hwc0", MAP, "", nc1hwc0(MAP), **SMALL),
    whole("nchw2nc1hwc0", BIG_MAP, "{groups = 5}", nc1hwc0(BIG_MAP, 5)),
    stored("nchw2nc1hwc0", MAP, "[1, 16, 0, 1]", ROOMY, at(ROOMY, (1, 1, 0, 1, 0), nc1hwc0(MAP))),
    stored("nchw2nc1hwc0", MAP, "[1, 1, 0, 1, 0]", ROOMY, at(ROOMY, (1, 1, 0, 1, 0), nc1hwc0(MAP))),
    stored(
        "nchw2nc1hwc0", MAP, " {groups = 2}", -nc1hwc0(MAP, 2), nc1hwc0(MAP, 2), "", tensor_type
    ),
    Case("nchw2nc1hwc0", IN_A_LOOP, [MAP, -nc1hwc0(MAP) - 1], [nc1hwc0(MAP)]),
    Case(
        "nchw2nc1hwc0", WHOLE_INTO_MEMREF, [MAP, ROOMY], [at(ROOMY, (1, 1, 0, 1, 0), nc1hwc0(MAP))]
    ),
    whole("nc1hwc02nchw", BLOCKED, "", joined(BLOCKED), **SMALL),
    stored(
        "nc1hwc02nchw",
        BLOCKED,
        "[0, 1, 2, 0, 0]",
        blank(2, 32, 7, 3),
        at(blank(2, 32, 7, 3), (0, 8, 2, 0), joined(BLOCKED)),
    ),
    whole("nchw2fractal_z", WEIGHTS, "", fractal_z(WEIGHTS), **SMALL),
    whole("nchw2fractal_z", WEIGHTS, "{groups = 4}", fractal_z(WEIGHTS, 4)),
    stored(
        "nchw2fractal_z",
        WEIGHTS,
        "[16, 8, 0, 0]",
        blank(18, 3, 16, 8),
        at(blank(18, 3, 16, 8), (6, 1, 0, 0), fractal_z(WEIGHTS)),
    ),
    whole("ncdhw2ndc1hwc0", MAP_3D, "{groups = 2}", nc1hwc0(MAP_3D, 2)),
    stored("ncdhw2ndc1hwc0", MAP_3D, "[0, 0, 0, 0, 0]", -nc1hwc0(MAP_3D) - 1, nc1hwc0(MAP_3D)),
    whole("ndc1hwc02ncdhw", BLOCKED_3D, "", joined(BLOCKED_3D)),
    stored("ndc1hwc02ncdhw", BLOCKED_3D, "", -joined(BLOCKED_3D), joined(BLOCKED_3D)),
    whole("ncdhw2fractal_z_3d", WEIGHTS_3D, "{groups = 3}", fractal_z(WEIGHTS_3D, 3)),
    stored(
        "ncdhw2fractal_z_3d",
        WEIGHTS_3D,
        "[0, 0, 1, 0, 0]",
        blank(36, 2, 16, 8),
        at(blank(36, 2, 16, 8), (12, 0, 0, 0), fractal_z(WEIGHTS_3D)),
    ),
    whole("fake_trans", MAP, '{in_format = "NCHW", out_format = "NC1HWC0"}', nc1hwc0(MAP)),
    whole("fake_trans", BLOCKED, '{in_format = "NC1HWC0", out_format = "ND"}', joined(BLOCKED)),
    whole("fake_trans", MATRIX, '{in_format = "ND", out_format = "NZ"}', MATRIX),
    on_tiles(
        "fake_trans",
        [WEIGHTS],
        [[15, 11, 3, 2]],
        '{in_format = "ND", out_format = "Fractal_Z"}',
        (12, 2, 16, 8),
        fractal_z(WEIGHTS[:15]),
    ),
]


BOX = "tile<4x4x4xf32>"
MAP_STORE = "ub<1x16x2x2xf16> gm<1x2x2x2x16xf16>"

MISUSES = [
    misuse("transpose_vnchwconv", "tile<4x8xf32>", "tile<4x8xf32>", "must have shape 8x4"),
    misuse("transpose_vnchwconv", "tile<4x4xi64>", "tile<4x4xi64>", "not i64"),
    misuse("transpose_movein", BOX, BOX, "cannot move the last axis", "{axes = [0, 2]}"),
    misuse("transpose_moveout", BOX, BOX, "has no axis 3", "{axes = [0, 3]}"),
    misuse("permute", BOX, BOX, "use tile.permute_element", "{perm = [0, 2, 1]}"),
    misuse("permute", BOX, BOX, "out of bounds", "{perm = [1, 0, 2]}", offsets=["[1, 0, 0]"]),
    misuse("permute", "ub<8xf32>", "ub<8xf32>", "must be in gm", "{perm = [0]}"),
    misuse("permute_element", BOX, BOX, "each of 3 axes once", "{perm = [2, 2, 1]}"),
    misuse("compact", "tile<4x16xf16>", "tile<4x1xf16>", "not f16"),
    misuse(
        "concat", "tile<4x8xf32> tile<4x9xf32>", "tile<8x8xf32>", "only on axis 0", "{axis = 0}"
    ),
    misuse("nchw2nc1hwc0", "tile<1x9x2x2xf32>", "tile<1x1x2x2x8xf32>", "shape 1x2x2x2x8"),
    misuse("nchw2nc1hwc0", MAP_STORE, "", "no multiple of 16", offsets=["", "[0, 8, 0, 0]"]),
    misuse(
        "nchw2nc1hwc0",
        MAP_STORE,
        "",
        "must span axis 1",
        "{groups = 2}",
        offsets=["", "[0, 16, 0, 0]"],
    ),
    misuse("nc1hwc02nchw", "tile<1x1x2x2x16xf32>", "tile<1x16x2x2xf32>", "block of 8 channels"),
    misuse("nchw2fractal_z", "tile<8x8x1x1xf32>", "tile<3x1x16x8xf32>", "3 equal", "{groups = 3}"),
    misuse("ncdhw2ndc1hwc0", "tile<1x8x2x2xf32>", "tile<1x1x2x2x8xf32>", "of rank 5"),
    misuse("ndc1hwc02ncdhw", "tile<1x1x1x1x1x4xi64>", "tile<1x1x4x1x1xi64>", "not i64"),
    misuse("ncdhw2fractal_z_3d", "tile<8x8x2x1x1xf32>", "tile<1x1x16x8xf32>", "shape 2x1x16x8"),
    misuse(
        "fake_trans",
        BOX,
        BOX,
        "nothing converts NC1HWC0 to FRACTAL_Z",
        '{in_format = "NC1HWC0", out_format = "Fractal_Z"}',
    ),
]
