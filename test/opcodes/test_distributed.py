"""The shmem and moe families parse, print and verify. They do not run yet, and say so."""

import pytest

from support import parse, show
from support.running import compiled
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.registry import opcodes

TYPES = {
    "x": "memref<8x64xbf16>",
    "tile": "tensor<8x64xbf16, #tile.space<ub>>",
    "win": "memref<32x64xbf16>",
    "data": "memref<4x2x16x64xbf16>",
    "ids": "memref<8x2xi32>",
    "flag": "memref<2x4x2xi32>",
    "counts": "memref<8xi32>",
    "info": "memref<8x3xi32>",
    "n": "tensor<1xi32, #tile.space<ub>>",
    "w": "tensor<8x2xf32, #tile.space<ub>>",
    "rank": "index",
    "go": "!tile.token",
}

# Operands, attributes, results, and a change that must be refused: old text, new text, message.
USES = {
    "bind_tensor": ("", '{group = "tp"}', "win", '"tp"', "3", "must be a string"),
    "shmem_put": ("go x win", '{rank = 1, atomic = "add"}', "go", "x win", "win x", "does not fit"),
    "shmem_store": ("tile win go", "{rank = 1}", "go", "tile", "x", "x must be in ub"),
    "shmem_get": ("go win rank", "", "x", " rank", "", "needs either the attribute 'rank'"),
    "shmem_load": ("win", "{rank = 0}", "tile", "= 0", "= -1", "cannot be negative"),
    "shmem_set": ("flag", "{is_data = false}", "go", "flag", "win", "sig must be i32"),
    "shmem_signal": ("counts", "{notify_all}", "go", "counts", "x", "sig must be i32"),
    "shmem_wait_until": ("counts", "{expected = 4, reset}", "", "expected = 4, ", "", "is missing"),
    "send_to_routing_expert": ("x data ids", "", "go", "x ", "win ", "number of tokens must agree"),
    "send_to_shared_expert": ("x data", "", "go", "data", "flag", "data must be f16, bf16, f32"),
    "copy_to_local_expert": ("x", "", "x go", "x go", "win go", "number of tokens must agree"),
    "dispatch_set_flag": ("ids flag go", "", "go", "ids", "counts", "must have rank 2"),
    "ffn_sched": ("go flag", "{tile_index = 1}", "counts", "counts", "x", "counts must be i32"),
    "ffn_batching": ("data flag counts", "", "win counts", "win counts", "win", "gives 2 result"),
    "ffn_combineinfo": ("data flag counts", "", "info", "info", "ids", "the triple"),
    "ffn_validcnt": ("counts flag", "", "counts", " flag", "", "takes 2 tensor operand"),
    "moe_distributed_combine_send": ("x info n win counts", "", "go", "x ", "win ", "rows must"),
    "moe_distributed_combine_receive": ("w win counts", "", "x", "w ", "tile ", "w must be f32"),
}


def program(opcode, use):
    operands, attributes, results = use.split("|")
    given, due = (", ".join(TYPES[name] for name in names.split()) for names in (operands, results))
    assigned = f"%r:{len(results.split())} =" if results else ""
    return f"""
        func.func @f({", ".join(f"%{name}: {type_}" for name, type_ in TYPES.items())}) {{
          {assigned} tile.{opcode} {", ".join(f"%{name}" for name in operands.split())}
            {attributes} : ({given}) -> ({due})
          func.return
        }}"""


@pytest.mark.parametrize("opcode", USES)
def test_declared_verified_and_refused(opcode):
    use, (old, new, message) = "|".join(USES[opcode][:3]), USES[opcode][3:]
    module = parse(program(opcode, use))
    for generic in (False, True):
        assert show(parse(show(module, print_generic_format=generic))) == show(module)
    with pytest.raises(CompileError, match=message):
        parse(program(opcode, use.replace(old, new, 1)))
    with pytest.raises(CompileError, match=f"tile.{opcode}: .* between ranks"):
        compiled(program(opcode, use))


def test_none_is_left_out():
    assert set(USES) == {x.name.lower() for x in opcodes() if x.family in ("shmem", "moe")}
