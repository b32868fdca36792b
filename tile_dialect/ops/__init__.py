"""The ops of the `tile` dialect. Every module here is imported, and so declares its opcodes."""

from importlib import import_module
from pkgutil import iter_modules

from xdsl.ir import Dialect

from ..types.attributes import Float4E1M2Type, HiFloat8Type, SpaceAttr, TokenType
from ..types.schedule import ScheduleAttr
from ..xdsl_compat.subclass_checks import check_by_inheritance
from .call import BlockCallOp, CallOp
from .control import GetDataOp
from .distributed import GroupSizeOp, RankOp
from .kernel import KernelOp, YieldOp
from .opcode import OPCODES

check_by_inheritance()

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)

Tile = Dialect(
    "tile",
    [*OPCODES.values(), CallOp, BlockCallOp, GetDataOp, RankOp, GroupSizeOp, KernelOp, YieldOp],
    [SpaceAttr, ScheduleAttr, TokenType, HiFloat8Type, Float4E1M2Type],
)
