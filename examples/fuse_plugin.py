"""A pass plug-in that fuses pairs of vector ops into single opcodes.

    tile-opt examples/softmax.mlir --load-pass-plugin examples/fuse_plugin.py \\
        --fuse-exp --tile-compile --validate-passes

Run as a script, it checks both fusions against NumPy.
"""

from tilec.lowering.tile_compile import TileCompile
from tilec.transforms import Shaped, rewrite, sole_producer


def is_plain(op):
    """Whether an op works on all of its operands, in f32: fusing f16 would drop a rounding."""
    return not op.parts.valid and str(Shaped.of(op.result).dtype) == "f32"


@rewrite("exp")
def fuse_exp(op, b):
    """Turns exp(x - y) into expandexpdif, where y is one column or one row."""
    sub = sole_producer(op.inputs[0], "sub")
    if sub is None or not (is_plain(op) and is_plain(sub)):
        return None
    x, y = sub.inputs
    if x.type != op.result.type or 1 not in Shaped.of(y).shape[-2:]:
        return None
    return b.expandexpdif(x, y)


@rewrite("add")
def fuse_axpy(op, b):
    """Turns y + x * scalar into axpy."""
    for y, product in (op.inputs, op.inputs[::-1]):
        muls = sole_producer(product, "muls")
        if muls and is_plain(op) and is_plain(muls) and y is not product and y.type == product.type:
            return b.axpy(y, *muls.inputs, **muls.option_attributes())
    return None


pipeline = TileCompile().pipeline.insert_before("auto-cast", fuse_exp, fuse_axpy)
fuse_and_compile = pipeline.named("fuse-and-compile")

PROGRAM = """
!x = tensor<24x100xf32>
!column = tensor<24x1xf32>
func.func @f(%x: !x, %y: !x, %shift: !column) -> !x {
  %d = tile.sub %x, %shift : (!x, !column) -> !x
  %e = tile.exp %d : (!x) -> !x
  %h = tile.muls %e {scalar = 0.5} : (!x) -> !x
  %r = tile.add %h, %y : (!x, !x) -> !x
  func.return %r : !x
}
"""

if __name__ == "__main__":
    import numpy as np

    import tilec.frontend as tl
    from tilec.transforms import check_pass

    random = np.random.default_rng(0)
    x, y, shift = (random.standard_normal((24, n), np.float32) for n in (100, 100, 1))
    compiled = check_pass(pipeline, PROGRAM, x, y, shift)
    assert "expandexpdif" in str(compiled)
    assert "axpy" in str(compiled)
    result = tl.run(compiled, x, y, shift)
    np.testing.assert_allclose(result, y + 0.5 * np.exp(x - shift), rtol=1e-5, atol=1e-6)
    print("the fused program matches NumPy")
