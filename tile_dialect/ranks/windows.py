"""The values of shared tensors: one array for each rank, side by side in one block of memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ..diagnostics import OpError, Position, value_name
from ..host.lazy import Array, np
from ..interpreter.budget import Budget
from ..ops.call import CallOp
from ..ops.distributed import GROUP, DistributedOp
from ..ops.shmem import BindTensorOp
from ..program import callee_of, storage_of
from ..types.recast import Memory, Recast
from ..types.shaped import Shape, Shaped

NOT_SHARED = "this memref is not shared; only arguments and what tile.bind_tensor gives are"


@dataclass(frozen=True, eq=False)
class SharedTensor:
    name: str
    shaped: Shaped
    source: Operation
    block: Array
    """A row of bytes for each rank. No page of it is real until it is touched."""

    def on(self, rank: int) -> Array:
        return self.block[rank].view(self.shaped.dtype.numpy).reshape(self.shaped.shape)


class Windows:
    def __init__(self, size: int, budget: Budget) -> None:
        self.size, self.budget = size, budget
        self._tensors: dict[int, SharedTensor] = {}
        self._bound: dict[tuple[str, int], SharedTensor] = {}
        self._binds: Counter[tuple[str, int]] = Counter()

    def bind(self, op: BindTensorOp, rank: int) -> SharedTensor:
        """The n-th tensor that a rank binds in a group is the n-th of every other rank."""
        group, shaped = op.signature.options[GROUP.name], Shaped.of(op.result)
        key = group, self._binds[group, rank]
        self._binds[group, rank] += 1
        if key not in self._bound:
            self._bound[key] = self._add(value_name(op.result), shaped, op)
        tensor = self._bound[key]
        if tensor.shaped != shaped:
            place = Position.of(tensor.source)
            raise OpError(
                f"ranks must bind the same tensors in the same order, but this is {shaped} "
                f"and another rank binds {tensor.shaped}" + f" at {place}" * bool(place)
            )
        return tensor

    def share(self, function: func.FuncOp, number: int, arrays: Sequence[Array]) -> SharedTensor:
        """A shared tensor that starts with the ranks' values of an argument."""
        argument = function.args[number]
        shaped = Shaped.of(argument)._replace(shape=arrays[0].shape)
        tensor = self._add(value_name(argument), shaped, function)
        for rank, array in enumerate(arrays):
            tensor.on(rank)[...] = array
        return tensor

    def _add(self, name: str, shaped: Shaped, source: Operation) -> SharedTensor:
        itemsize = shaped.dtype.numpy.itemsize

        def zeros(shape: Shape) -> Array:
            return np.zeros((self.size, prod(shape[1:]) * itemsize), np.uint8)

        block = self.budget.allocate(source, (self.size, *shaped.shape), itemsize, zeros)
        tensor = self._tensors[id(block)] = SharedTensor(name, shaped, source, block)
        return tensor

    def require_rank(self, rank: int) -> None:
        if rank not in range(self.size):
            raise OpError(f"there is no rank {rank}: the group has {self.size}")

    def on_rank(self, memory: Memory, rank: int) -> Memory:
        """The same window of a shared tensor, in the copy of `rank`."""
        self.require_rank(rank)
        if not memory.size:
            return memory
        if isinstance(memory, Recast):
            return replace(memory, base=self.on_rank(memory.base, rank))
        tensor, _, offset = self._locate(memory)
        start = rank * tensor.block.shape[1] + offset
        return np.ndarray(memory.shape, memory.dtype, tensor.block, start, memory.strides)

    def storage(self, memory: Memory) -> tuple[int, int]:
        """What all the windows of one allocation, or of one copy of a tensor, have in common."""
        array = memory.base if isinstance(memory, Recast) else memory
        if id(array.base) in self._tensors:
            return id(array.base), self._locate(array)[1]
        return id(array if array.base is None else array.base), 0

    def describe(self, element: Array) -> str:
        """Such as `%flag[1, 0]`."""
        tensor, _, offset = self._locate(element)
        index = np.unravel_index(offset // tensor.shaped.dtype.numpy.itemsize, tensor.shaped.shape)
        return f"{tensor.name}{list(map(int, index))}"

    def _locate(self, array: Array) -> tuple[SharedTensor, int, int]:
        """The tensor, the rank whose copy it is, and the offset in that copy in bytes."""
        tensor = self._tensors.get(id(array.base))
        if tensor is None:
            raise OpError(NOT_SHARED)
        start: int = array.ctypes.data - tensor.block.ctypes.data
        length: int = max(tensor.block.shape[1], 1)
        return tensor, start // length, start % length


def shared_arguments(function: func.FuncOp, table: Mapping[str, func.FuncOp]) -> list[int]:
    """The numbers of the arguments that are used as shared tensors, looking through calls."""
    known: dict[func.FuncOp, list[int]] = {}

    def used(op: Operation) -> list[SSAValue]:
        if isinstance(op, DistributedOp):
            return [value for role, value in zip(op.takes, op.inputs) if role.is_shared]
        if isinstance(op, CallOp | func.CallOp) and callee_of(op) in table:
            return [op.operands[number] for number in numbers(table[callee_of(op)])]
        return []

    def numbers(caller: func.FuncOp) -> list[int]:
        if caller not in known:
            known[caller] = []
            shared = {storage_of(value) for op in caller.walk() for value in used(op)}
            known[caller] = [argument.index for argument in caller.args if argument in shared]
        return known[caller]

    return numbers(function)
