"""Short ways to write and run `npu` programs by hand."""

import re

import numpy as np

from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped

from . import parse

_DECLARED = re.compile(
    r"(%\w+)(?:: | = (?:npu.buffer|memref.alloc).* : )(memref<[^%]*?>|\w+)[,)\n]"
)
_WINDOW = re.compile(r"\[[^\]]*\]")


def buffer(name, shape, address, space="ub"):
    return f"{name} = npu.buffer {{address = {address}}} : memref<{shape}, #tile.space<{space}>>"


def flag(source, target, event=0):
    return (
        f"npu.set_flag <{source}, {target}, {event}>\nnpu.wait_flag <{source}, {target}, {event}>"
    )


def with_types(text):
    """Completes each instruction that has no types with those that its operands were given."""
    types, lines = {}, []
    for line in text.splitlines():
        types.update(_DECLARED.findall(line + "\n"))
        if re.match(r"\s*npu\.(copy|vector|cube) ", line) and " : (" not in line:
            names = re.findall(r"%\w+", _WINDOW.sub("", line))
            line += f" : ({', '.join(types[name] for name in names)})"
        lines.append(line)
    return "\n".join(lines)


def one_task(parameters, *body):
    """A program whose root calls one leaf once. `parameters` maps names to types."""
    listed = ", ".join(f"{name}: {type_}" for name, type_ in parameters.items())
    lines = "\n".join(body)
    return f"""func.func private @leaf({listed}) {{
{lines}
func.return
}}
func.func @main({listed}) {{
tile.call @leaf({", ".join(parameters)}) : ({", ".join(parameters.values())}) -> ()
func.return
}}"""


def run(text, *arguments, chip=CHIP_2201, values=True):
    """Simulates a program. Without arguments it takes arrays of ones, or only their shapes."""
    module = parse(with_types(text))
    function = entry_function(module)
    if not arguments:
        shapes = map(Shaped.of, function.args)
        arguments = [np.ones(x.shape, x.dtype.numpy) if values else x.shape for x in shapes]
    return simulate(module, function, arguments, chip, values=values)


def kinds(simulation):
    return [hazard.kind for hazard in simulation.hazards]


def line_at(text, position):
    return text.splitlines()[position.line - 1].strip()
