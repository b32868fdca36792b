"""Computes the tasks of a compiled program again, in other orders that its task graph allows.

The simulator computes each task when the root makes it. Here the tasks are noted down, global
memory is put back as it was, and they run again.
"""

from heapq import heapify, heappop, heappush

import numpy as np

from tilec.simulator.execution.machine import Machine
from tilec.simulator.execution.root import Program
from tilec.simulator.state.memory import View
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.program import entry_function, written_arguments
from tilec.tile_dialect.types.shaped import Shaped, is_memref


class _Machine(Machine):
    def __init__(self, module):
        super().__init__(module, chip_of(module), values=True)
        self.first_contents = []

    def allocate(self, value, shape, **options):
        return self.kept(super().allocate(value, shape, **options))

    def kept(self, view):
        self.first_contents.append((view.array, view.array.copy()))
        return view


class Tasks(Program):
    """Runs the program once, in program order."""

    def __init__(self, module, inputs):
        super().__init__(module, _Machine(module), on_task=lambda: None)
        self._actions, self._misread = {}, False
        function = entry_function(module)
        arguments = list(map(self._bound, function.args, inputs))
        results = self.call(function, arguments)
        self._outputs = [*results, *(arguments[n] for n in written_arguments(module, function))]

    def _bound(self, parameter, given):
        if not is_memref(parameter):
            return given
        shaped = Shaped.of(parameter)._replace(shape=given.shape)
        name = f"argument {parameter.index}"
        return self.machine.kept(View.of_tensor(name, shaped, given.copy(), is_argument=True))

    def run_task(self, op, leaf, arguments, windows, tokens):
        node = super().run_task(op, leaf, arguments, windows, tokens)
        self._actions[node] = lambda: leaf.run(arguments)
        return node

    def add_read(self, op, window):
        node, seen = super().add_read(op, window), np.asarray(window.array).tobytes()

        def read_again():
            self._misread |= np.asarray(window.array).tobytes() != seen

        self._actions[node] = read_again
        return node

    def outputs_in(self, priority):
        """Runs the tasks again: of those that are ready, always the one of least priority.

        Gives None if the root then reads a value other than the one that it made its tasks from.
        """
        for array, first in self.machine.first_contents:
            array[...] = first
        self._misread = False
        for node in legal_order(self.graph.nodes, priority):
            self._actions.get(node, lambda: None)()
        return None if self._misread else [np.array(x.array) for x in self._outputs]


def legal_order(nodes, priority):
    waiting = {node: len(node.after) for node in nodes}
    followers = {node: [] for node in nodes}
    for node in nodes:
        for earlier in node.after:
            followers[earlier].append(node)
    ready = [(priority(node), node.number) for node in nodes if not node.after]
    heapify(ready)
    while ready:
        yield (node := nodes[heappop(ready)[1]])
        for follower in followers[node]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, (priority(follower), follower.number))


def latest_first(node):
    """The order that is furthest from the program's."""
    return -node.number
