"""Damaged .npy files, and damaged .npz files of weights."""

import zipfile
from io import BytesIO

import numpy as np

from .mutations import NUMBERS

_DESCRIPTIONS = [
    *("<f4", ">f4", "<f2", ">f8", "<f16", "<i8", ">u8", "|i1", "|b1", "<c8", "<M8[s]", "<m8"),
    *("|O", "|V1", "|V2", "|V0", "|S4", "<U1", "<U0", "T", "", "x", "bfloat16", "(2,)f2", "f2,f2"),
    *([("a", "<f4")], [("a", "|O")], [], ("<f4", (0,)), f"|V{2**30}", None, 4),
]
_FILLS = [b"\0", b"\1", b"\xff", b"\x7f", b"\x80", b"\xf0\x7f"]


def damaged_npy(shape, chance):
    """Mostly a readable file, of whatever type, in about that shape."""
    header = {"descr": "<i4", "fortran_order": chance.random() < 0.3, "shape": shape}
    if chance.random() < 0.7:
        header["descr"] = chance.choice(_DESCRIPTIONS)
    way = chance.randrange(12)
    if way < 3:
        sizes = [chance.choice([size, chance.choice(NUMBERS)]) for size in shape]
        header["shape"] = chance.choice([tuple(sizes), tuple(sizes), (), (1,) * 70, sizes])
    elif way == 3:
        header[chance.choice([*header, "more"])] = chance.choice([None, 1.5, "x", [[]], (True,)])
    elif way == 4:
        del header[chance.choice(list(header))]
    text = repr(header).encode() + b"\n"
    version = chance.choice([1, 1, 2, 3])
    length = len(text).to_bytes(2 if version == 1 else 4, "little")
    start = np.lib.format.magic(version, 0) + length + text
    return (_scratched(start, chance) if way == 5 else start) + chance.choice(_FILLS) * 4096


def damaged_npz(members, chance):
    stream = BytesIO()
    method = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, method)
    return _scratched(stream.getvalue(), chance) if chance.random() < 0.3 else stream.getvalue()


def _scratched(data, chance):
    place = chance.randrange(len(data))
    rest = chance.choice([b"", *[chance.choice(_FILLS)[:1] + data[place + 1 :]] * 3])
    return data[:place] + rest
