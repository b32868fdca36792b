"""Arrays in and out of .npy files."""

from __future__ import annotations

import warnings
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, BinaryIO, cast

import numpy as np

from ...tile_dialect.diagnostics import CompileError, Diagnostic, file_error
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.file_claims import claim_input
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.types.shaped import Shape
from .source import read_whole

_HEADER_BYTES = 2**16


def load_array(path: str) -> Array:
    """Raises `CompileError`. A file is mapped, so its shape can be checked before it is read."""
    claim_input(path)
    file = Path(path)
    try:
        with file.open("rb") as stream:
            if stream.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
                raise ValueError("it is not a .npy file; write one with numpy.save")
            with warnings.catch_warnings(action="ignore"):
                if file.is_file():
                    return np.asarray(np.load(file, mmap_mode="c", allow_pickle=False))
                piped = BytesIO(np.lib.format.MAGIC_PREFIX + read_whole(stream, path))
                return np.load(piped, allow_pickle=False)
    except CompileError:
        raise
    except OSError as error:
        raise file_error("read", path, error) from None
    except Exception as error:  # NumPy's header parser raises half a dozen kinds
        raise CompileError(Diagnostic(f"cannot read '{path}': {reason_for(error)}")) from None


def read_header(stream: IO[bytes]) -> tuple[Shape, int]:
    """The shape, and the bytes of an element. Raises whatever NumPy does."""
    start, npy = BytesIO(stream.read(_HEADER_BYTES)), np.lib.format
    is_first = npy.read_magic(start) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)
    if min(shape, default=0) < 0:
        raise ValueError(f"a size is negative: {list(shape)}")
    return shape, dtype.itemsize


def reason_for(error: Exception) -> str:
    """Why an array cannot be read."""
    text = str(
        error.args[0] if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
    )
    if "object arrays" in text.lower() or "Python objects" in text:
        return "it holds pickled objects, which are never loaded"
    return "it is cut short" if "file size" in text else text


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether it is a type of ml_dtypes, which .npy cannot name."""
    return dtype.type.__module__ == "ml_dtypes"


def portable(array: Array) -> Array:
    """The same values in a type that .npy has: int8 for int4, and f32 for the floats it lacks."""
    if not is_extension(array.dtype):
        return array
    return array.astype(np.int8 if array.dtype == DType.I4.numpy else np.float32)


def save_array(stream: BinaryIO, array: Array) -> None:
    # Given a real file, NumPy writes past Python and loses the reason for a failure.
    plain = cast(BinaryIO, SimpleNamespace(write=stream.write))
    np.save(plain, np.asarray(portable(array), order="C"))
