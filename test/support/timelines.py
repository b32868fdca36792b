"""Small `npu` programs whose timelines on 2201 can be worked out by hand."""

from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped

from . import parse
from .npu_programs import buffer, flag, with_types

PICKUP = 1480
TILE = 16 * 1024
LOAD_CYCLES, EXP_CYCLES, STORE_CYCLES = TILE / 110, 31 + 2 * 64, TILE / 64
LOAD_LATENCY, L2_LATENCY, STORE_LATENCY = 550, 140, 200

LOAD = "npu.copy copy_in ins(%x size [32, 128]) outs(%t)"
EXP = "npu.vector exp ins(%t) outs(%e)"
STORE = "npu.copy copy_out ins(%e) outs(%y size [32, 128])"
CHAIN = (LOAD, flag("MTE2", "V"), EXP, flag("V", "MTE3"), STORE)
CHAIN_CYCLES = 1 + LOAD_CYCLES + LOAD_LATENCY + 2 + EXP_CYCLES + 2 + STORE_CYCLES + STORE_LATENCY
TASK_CYCLES = PICKUP + CHAIN_CYCLES
WARM_TASK_CYCLES = TASK_CYCLES - LOAD_LATENCY + L2_LATENCY
"""Of a task whose input is in L2."""

_GM = "memref<32x128xf32>"


def program(*body, calls=("ab",)):
    """Each call, such as "ab", is a task that runs the body with %a for %x and %b for %y."""
    leaf = "\n".join((buffer("%t", "32x128xf32", 0), buffer("%e", "32x128xf32", TILE), *body))
    tensors = ", ".join(f"%{name}: {_GM}" for name in sorted(set("".join(calls))))
    root = "\n".join(f"tile.call @leaf(%{x}, %{y}) : ({_GM}, {_GM}) -> ()" for x, y in calls)
    return with_types(
        f"func.func private @leaf(%x: {_GM}, %y: {_GM}) {{\n{leaf}\nfunc.return\n}}\n"
        f"func.func @main({tensors}) {{\n{root}\nfunc.return\n}}\n"
    )


def recorded(text, chip=CHIP_2201):
    module = parse(with_types(text))
    function = entry_function(module)
    shapes = [Shaped.of(argument).shape for argument in function.args]
    return simulate(module, function, shapes, chip, values=False, record=True).timeline
