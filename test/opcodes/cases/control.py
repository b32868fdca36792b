"""The alloc, sync and control families, in leaves written by hand."""

import numpy as np

from support.opcode_cases import Case, on_tensors

rng = np.random.default_rng(0)
X, Y = rng.integers(-4, 5, (2, 16, 16)).astype(np.float32)
ZEROS = np.zeros_like(X)


def tile(space, shape="16x16xf32"):
    return f"tensor<{shape}, #tile.space<{space}>>"


ALIASES = "\n".join(
    ["!gm = memref<16x16xf32>", *(f"!{s} = {tile(s)}" for s in ("ub", "l1", "l0a", "l0b", "l0c"))]
)


def leaf(body):
    return f"""{ALIASES}
        func.func @f(%x: !gm, %y: !gm, %out: !gm) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          scf.for %once = %c0 to %c1 step %c1 {{ {body} }} {{subgraph = 0}}
          func.return
        }}"""


def case(opcode, text, expected, **options):
    return Case(opcode, text, [X, Y, ZEROS], [expected], **options)


def flag(opcode, source, target):
    return (
        f'tile.{opcode} {{src_pipe = "{source}", dst_pipe = "{target}", event_id = 0}} : () -> ()'
    )


def handshake(opcode):
    cores = 'src_core = "AIC", dst_core = "AIV", event_id'
    return flag(opcode, "FIX", "MTE2").replace("event_id", cores)


def cube(first, last=""):
    """`first` must give %c from %a and %b."""
    return leaf(f"""
        %a1 = tile.copy_in %x[0, 0] : (!gm) -> !l1
        %b1 = tile.copy_in %y[0, 0] : (!gm) -> !l1
        %a = tile.l1_to_l0a %a1 : (!l1) -> !l0a
        %b = tile.l1_to_l0b %b1 : (!l1) -> !l0b
        {first}
        tile.copy_out %c, %out[0, 0] : (!l0c, !gm) -> () {last}""")


PRODUCT = "%c = tile.a_mul_b %a, %b : (!l0a, !l0b) -> !l0c"
SYNCHRONISED = leaf(f"""
    tile.phase1 : () -> ()
    %t = tile.copy_in %x[0, 0] : (!gm) -> !ub
    tile.phase2 : () -> ()
    {flag("sync_src", "MTE2", "V")}
    {flag("sync_dst", "MTE2", "V")}
    %n = tile.neg %t : (!ub) -> !ub
    tile.bar_v : () -> ()
    %r = tile.relu %n : (!ub) -> !ub
    tile.bar_all : () -> ()
    %stored = tile.copy_out %r, %out[0, 0] : (!ub, !gm) -> !tile.token
    %done = tile.nop %r after [%stored] : (!ub) -> !tile.token
    tile.aicpu_call_aiv %out {{code = 65536}} : (!gm) -> ()""")
TWO_CORES = f"""{ALIASES}
    func.func @f(%x: !gm, %y: !gm, %out: !gm) {{
      %between = memref.alloc() : !gm
      %a = tile.copy_in %x[0, 0] : (!gm) -> tensor<16x16xf32>
      %c = tile.a_mul_b %a, %a : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
      tile.copy_out %c, %between[0, 0] : (tensor<16x16xf32>, !gm) -> ()
      {handshake("cv_sync_src")}
      {handshake("cv_sync_dst")}
      %same = tile.hub %between : (!gm) -> !gm
      %t = tile.copy_in %same[0, 0] : (!gm) -> !ub
      tile.copy_out %t, %out[0, 0] : (!ub, !gm) -> ()
      func.return
    }}"""
CALLS = f"""{ALIASES}
    func.func private @negate(%from: !gm, %to: !gm) {{
      %t = tile.copy_in %from[0, 0] : (!gm) -> !ub
      %n = tile.neg %t : (!ub) -> !ub
      tile.copy_out %n, %to[0, 0] {{atomic_add}} : (!ub, !gm) -> ()
      func.return
    }}
    func.func @f(%x: !gm, %y: !gm, %out: !gm) {{
      tile.call @negate(%x, %out) : (!gm, !gm) -> ()
      tile.block_call @negate(%y, %out) : (!gm, !gm) -> ()
      func.return
    }}"""
FUSED = """
    !x = tensor<16x16xf32>
    func.func @f(%x: !x, %y: !x) -> !x {
      %r = tile.fused_op %x, %y : (!x, !x) -> !x {
      ^bb0(%a: !x, %b: !x):
        %d = tile.sub %a, %b : (!x, !x) -> !x
        %p = tile.mul %d, %a : (!x, !x) -> !x
        tile.yield %p : (!x) -> ()
      }
      func.return %r : !x
    }"""


def filled_in_halves(space):
    """A tile from `tile.SPACE_alloc`, called %filled, with the top of x and the bottom of y."""
    return f"""
        %empty = tile.{space}_alloc : () -> !{space}
        %top = tile.copy_in %x, %empty[0, 0] valid [8, 16] : (!gm, !{space}) -> !{space}
        %filled = tile.copy_in %y[8, 0], %top[8, 0] valid [8, 16] : (!gm, !{space}) -> !{space}"""


def moved_into(space):
    return f"""
        %empty = tile.{space}_alloc : () -> !{space}
        %moved = tile.l1_to_{space} %{space[-1]}1, %empty[0, 0] : (!l1, !{space}) -> !{space}"""


def carried(opcode, type_):
    """A loop starts from the unwritten tile and passes it on, beside the real work."""
    return cube(f"""
        %empty = tile.{opcode} : () -> {type_}
        %kept = scf.for %i = %c0 to %c1 step %c1 iter_args(%t = %empty) -> ({type_}) {{
          scf.yield %t : {type_}
        }}
        tile.nop %kept : ({type_}) -> ()
        {PRODUCT}""")


HALVES = np.concatenate([X[:8], Y[8:]])
BIAS, ROW, REGISTER = (tile(space, "1x16xf32") for space in ("bias", "l1", "reg"))

CASES = [
    *(
        case(opcode, SYNCHRONISED, np.maximum(-X, 0))
        for opcode in [
            "sync_src",
            "sync_dst",
            "bar_v",
            "bar_all",
            "phase1",
            "phase2",
            "nop",
            "aicpu_call_aiv",
        ]
    ),
    case(
        "bar_m",
        cube(f"""{PRODUCT.replace("%c", "%first")}
            tile.bar_m : () -> ()
            %c = tile.a_mulacc_b %a, %b, %first : (!l0a, !l0b, !l0c) -> !l0c"""),
        2 * X @ Y,
    ),
    case("aicpu_call_aic", cube(PRODUCT, "tile.aicpu_call_aic %out : (!gm) -> ()"), X @ Y),
    *(case(opcode, TWO_CORES, X @ X) for opcode in ("cv_sync_src", "cv_sync_dst", "hub")),
    on_tensors("hub", [X], "", X),
    *(case(opcode, CALLS, -X - Y) for opcode in ("call", "block_call")),
    Case("fused_op", FUSED, [X, Y], [(X - Y) * X]),
    case("print", cube(PRODUCT, 'tile.print %out {format = "{T}"} : (!gm) -> ()'), X @ Y),
    case(
        "ub_alloc",
        leaf(filled_in_halves("ub") + " tile.copy_out %filled, %out[0, 0] : (!ub, !gm) -> ()"),
        HALVES,
    ),
    case(
        "l1_alloc",
        cube(f"""{filled_in_halves("l1")}
            %left = tile.l1_to_l0a %filled : (!l1) -> !l0a {PRODUCT.replace("%a", "%left")}"""),
        HALVES @ Y,
    ),
    case("l0a_alloc", cube(f"{moved_into('l0a')} {PRODUCT.replace('%a', '%moved')}"), X @ Y),
    case("l0b_alloc", cube(f"{moved_into('l0b')} {PRODUCT.replace('%b', '%moved')}"), X @ Y),
    case(
        "l0c_alloc",
        cube(f"""
            %empty = tile.l0c_alloc : () -> !l0c
            %c = scf.for %i = %c0 to %c1 step %c1 iter_args(%t = %empty) -> (!l0c) {{
              {PRODUCT.replace("%c", "%new")}
              scf.yield %new : !l0c
            }}"""),
        X @ Y,
    ),
    case(
        "bt_alloc",
        cube(f"""
            %row = tile.copy_in %y[0, 0] : (!gm) -> {ROW}
            %empty = tile.bt_alloc : () -> {BIAS}
            %bias = tile.l1_to_bt %row[0, 0], %empty[0, 0] : ({ROW}, {BIAS}) -> {BIAS}
            %c = tile.a_mul_b %a, %b, %bias : (!l0a, !l0b, {BIAS}) -> !l0c"""),
        X @ Y + Y[:1],
    ),
    case(
        "reg_alloc",
        leaf(f"""
            %t = tile.copy_in %x[0, 0] : (!gm) -> !ub
            %empty = tile.reg_alloc : () -> {REGISTER}
            %row = tile.vld %t[3, 0], %empty[0, 0] : (!ub, {REGISTER}) -> {REGISTER}
            %u = tile.vst %row, %t[0, 0] : ({REGISTER}, !ub) -> !ub
            tile.copy_out %u, %out[0, 0] : (!ub, !gm) -> ()"""),
        np.concatenate([X[3:4], X[1:]]),
    ),
    case("fix_alloc", carried("fix_alloc", tile("fixbuf", "1x16xui64")), X @ Y),
    *(
        case(opcode, carried(opcode, tile(space, "16x1x2xf8E8M0FNU")), X @ Y, archs=(3510,))
        for opcode, space in (("l0amx_alloc", "l0scalea"), ("l0bmx_alloc", "l0scaleb"))
    ),
]

MISUSES = [
    (leaf(line), message)
    for line, message in [
        *(
            (f"%t = tile.{name}_alloc : () -> tensor<16x16xf32>", "the result must be in")
            for name in ["ub", "l1", "l0a", "l0b", "l0c", "bt", "fix", "l0amx", "l0bmx", "reg"]
        ),
        *(
            (f"tile.{name} %x : (!gm) -> ()", "takes 0 tensor operand(s)")
            for name in ["bar_v", "bar_m", "bar_all", "phase1", "phase2"]
        ),
        (flag("sync_src", "V", "M"), "no core has both V and M"),
        (flag("sync_dst", "V", "V"), "use a barrier"),
        (handshake("cv_sync_src").replace("FIX", "S"), "cannot signal another core"),
        (handshake("cv_sync_dst").replace("MTE2", "M"), "an AIV has no pipe M"),
        ("%r = tile.nop %x : (!gm) -> !gm", "gives 0 result(s)"),
        ("%r = tile.hub %x : (!gm) -> memref<256xf32>", "must have shape 16x16"),
        ("tile.aicpu_call_aic : () -> ()", "takes 1 tensor operand(s)"),
        ('tile.aicpu_call_aiv %x {code = "a"} : (!gm) -> ()', "must be an integer"),
        ('tile.print %x {format = "{T} {T}"} : (!gm) -> ()', "the format has 2 {T}, for 1"),
        ('tile.print %x {filename = "../x"} : (!gm) -> ()', "no folder in it"),
        ("tile.call @nothing() : () -> ()", "there is no function"),
        ("tile.block_call @f(%x) : (!gm) -> ()", "takes 3 arguments"),
    ]
]
MISUSES.append((FUSED.replace("tile.mul", "tile.a_mul_b"), "holds only elementwise ops"))
