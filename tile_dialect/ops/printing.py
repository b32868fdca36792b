"""`tile.print`, and where its output goes."""

from __future__ import annotations

import re
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO

from ..diagnostics import CompileError, OpError
from ..hardware.units import Core
from ..host.file_claims import claim_output
from ..host.lazy import Array, np
from ..host.output_files import OutputFile, write_files
from ..types.indices import IndexMath, Window
from .facts import Calc
from .opcode import Footprint, Opcode, Placement, Signature
from .options import Kind, Option

_FIELD = re.compile(r"\{([TS])\}")
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_muted = ContextVar("muted", default=False)


@contextmanager
def muted() -> Generator[None]:
    """Silences `tile.print`, for runs that only serve a comparison."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


class PrintOp(Opcode):
    """`tensors.. ->`: prints `format`, with the next tensor for each `{T}` and the next of
    `scalars` for each `{S}`. With `filename`, saves the first tensor to that .npy file."""

    name = "tile.print"
    printed = "OP_DUMP"
    calc = Calc.SYS
    family = "control"
    input_counts = range(2**31)
    is_fence = True
    options = (
        Option("format", Kind.TEXT, default=""),
        Option("scalars", Kind.INTEGERS, default=()),
        Option("condition", Kind.FLAG, default=True),
        Option("filename", Kind.TEXT),
    )
    runtime_option = "condition"

    @classmethod
    def result_count(cls, inputs: object) -> int:
        return 0

    @classmethod
    def check(cls, sig: Signature) -> None:
        fields, name = _FIELD.findall(sig.options["format"]), sig.options["filename"]
        for field, given in (("T", sig.inputs), ("S", sig.options["scalars"])):
            if fields.count(field) > len(given):
                raise OpError(f"the format has {fields.count(field)} {{{field}}}, for {len(given)}")
        # A program must not be able to overwrite a file elsewhere, or of another kind.
        if name is not None and not (sig.inputs and _PLAIN_NAME.fullmatch(name)):
            raise OpError("'filename' needs a tensor, and a name with no folder in it")
        if len({x.space.core for x in sig.inputs if x.space} - {None}) > 1:
            raise OpError("cannot print the tiles of two cores at once")

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        return next((x.space.core for x in sig.inputs if x.space and x.on_chip), None)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        return Footprint(tuple(map(Window.corner, at.valid)), Window((), ()), ())

    @classmethod
    def cycles(cls, sig: Signature, chip: object, reads: object, write: object) -> float:
        return 0

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        options = sig.options
        if _muted.get() or not cls.runtime_value(sig):
            return
        arrays = [x if x.dtype.isbuiltin == 1 else x.astype(np.float32) for x in inputs]
        pending = {"T": iter(arrays), "S": iter(options["scalars"])}
        if options["format"]:
            line = _FIELD.sub(lambda field: str(next(pending[field[1]])), options["format"])
            sys.stdout.write(line.removesuffix("\n") + "\n")
        if options["filename"] is not None:
            path, contents = options["filename"].removesuffix(".npy") + ".npy", BytesIO()
            np.save(contents, arrays[0])
            try:
                claim_output(path, cls.name, may_repeat=True)
                write_files([OutputFile(path, lambda stream: stream.write(contents.getbuffer()))])
            except CompileError as error:
                raise OpError(error.diagnostics[0].message) from None
