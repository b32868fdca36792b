"""What tests in more than one folder share."""

from io import StringIO
from pathlib import Path

from xdsl.printer import Printer

from tilec.lowering.context import new_context
from tilec.lowering.npu.interpreter import NpuFunctions
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.interpreter.reference import interpret
from tilec.tile_dialect.program import entry_function, written_arguments
from tilec.tile_dialect.verifier import verify
from tilec.tile_dialect.xdsl_compat.parser import parse_module

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SAMPLES = ROOT / "test" / "samples"


def parse(text, file="test.mlir"):
    module = parse_module(new_context(), text, file)
    verify(module)
    return module


def show(module, **options):
    stream = StringIO()
    Printer(stream, **options).print_op(module)
    return stream.getvalue()


def reference(module, *inputs, listeners=()):
    """The results, then the written memref arguments. The inputs are left as they were."""
    function = entry_function(module)
    arguments = [x.copy() if hasattr(x, "copy") else x for x in inputs]
    results = interpret(module, function, arguments, [NpuFunctions()], listeners)
    return results + [arguments[n] for n in written_arguments(module, function)]


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def tensor_type(array):
    return tensor(array.shape, next(dtype for dtype in DType if dtype.numpy == array.dtype))


def memref_type(array):
    return tensor_type(array).replace("tensor", "memref")
