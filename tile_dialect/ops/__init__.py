"""The ops of the `tile` dialect, one module for each family."""

from xdsl.ir import Dialect

from ..attributes import SpaceAttr, TokenType
from . import (
    alloc,
    binary,
    binary_scalar,
    broadcast,
    cast,
    control,
    copy,
    generate,
    matmul,
    pair,
    reduce,
    unary,
    view,
)
from .call import CallOp
from .opcode import OPCODES

FAMILIES = (
    unary,
    cast,
    binary,
    binary_scalar,
    broadcast,
    reduce,
    pair,
    generate,
    matmul,
    view,
    copy,
    alloc,
    control,
)

Tile = Dialect("tile", [*OPCODES.values(), CallOp, control.GetDataOp], [SpaceAttr, TokenType])
