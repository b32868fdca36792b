"""Tile graphs for 2201 whose cube and vector cores pass tiles through rings."""

import numpy as np

from .mixed import normal


def _tile(rows, columns, dtype, space):
    return f"tensor<{rows}x{columns}x{dtype}, #tile.space<{space}>>"


def lagging(rows, keys, *, lag=1, block=32, columns=64, strip=8, depth=32, skip=None, causal=False):
    """`tanh(q @ k.T) @ v`, with its text, its inputs and its result.

    Each of the three stages lags `lag` iterations behind the one before. The number of keys is read
    at run time. The vector cores work in strips, and the block `skip` is sent but never read.
    If `causal`, the n-th block of rows sees only n blocks of keys.
    """
    half = block // 2
    q, k = (f"memref<{n}x{depth}xf16>" for n in (rows, keys))
    out = f"memref<{rows}x{depth}xf32>"
    q1, k1, p1 = (
        _tile(*x, "f16", "l1") for x in ((block, depth), (columns, depth), (block, columns))
    )
    qa, pa = _tile(block, depth, "f16", "l0a"), _tile(block, columns, "f16", "l0a")
    kb, vb = _tile(depth, columns, "f16", "l0b"), _tile(columns, depth, "f16", "l0b")
    sc, oc = _tile(block, columns, "f32", "l0c"), _tile(block, depth, "f32", "l0c")
    s, o = _tile(half, columns, "f32", "ub"), _tile(half, depth, "f32", "ub")
    wide, narrow = _tile(strip, columns, "f32", "ub"), _tile(strip, columns, "f16", "ub")
    queues = {"s0": s, "s1": s, "p": p1}
    carried = [(f"%{x}_{n + 1}", f"%no_{x}", t) for x, t in queues.items() for n in range(lag)]
    carried += [(f"%sum{n}", "%zero", o) for n in (0, 1)]
    types = ", ".join(t for _, _, t in carried)
    following = [f"%{x}_{n}" for x in queues for n in range(lag)]

    def stage(n):
        return f"""%behind{n} = arith.constant {n * lag * columns} : index
        %key{n} = arith.subi %key, %behind{n} : index
        %begun{n} = arith.cmpi sge, %key{n}, %c0 : index
        %left{n} = arith.subi %keys, %key{n} : index
        %more{n} = arith.cmpi sgt, %left{n}, %c0 : index
        %due{n} = arith.andi %begun{n}, %more{n} : i1
        %wanted{n} = arith.cmpi ne, %key{n}, %skipped : index
        %runs{n} = arith.andi %due{n}, %wanted{n} : i1
        %width{n} = arith.minsi %left{n}, %columns : index"""

    def weights(n, into):
        return f"""%strip{n} = tile.view %s{n}_{lag}[%r, 0] : ({s}) -> {wide}
            %tanh{n} = tile.tanh %strip{n} : ({wide}) -> {wide}
            %cast{n} = tile.cast %tanh{n} : ({wide}) -> {narrow}
            %filled{n} = tile.ub_copy_l1 %cast{n}, {into} {{ring}} : ({narrow}, {p1}) -> {p1}"""

    text = f"""func.func @lagging(%q: {q}, %k: {k}, %v: {k}, %length: memref<1xi32>) -> {out} {{
    %c0 = arith.constant 0 : index
    %rows = arith.constant {rows} : index
    %block = arith.constant {block} : index
    %half = arith.constant {half} : index
    %strip = arith.constant {strip} : index
    %columns = arith.constant {columns} : index
    %drain = arith.constant {2 * lag * columns} : index
    %skipped = arith.constant {-1 if skip is None else skip * columns} : index
    %out = memref.alloc() : {out}
    %all = tile.get_data %length[0] : (memref<1xi32>) -> index
    scf.for %row = %c0 to %rows step %block {{
      %before = arith.divsi %row, %block : index
      %last_block = arith.muli %before, %columns : index
      %seen = arith.addi %last_block, %columns : index
      %keys = arith.minsi %all, {"%seen" if causal else "%all"} : index
      %end = arith.addi %keys, %drain : index
      %rest = arith.subi %rows, %row : index
      %height = arith.minsi %rest, %block : index
      %upper = arith.minsi %height, %half : index
      %lower = arith.subi %height, %upper : index
      %middle = arith.addi %row, %half : index
      %q1 = tile.copy_in %q[%row, 0] valid [%height, {depth}] {{subgraph = 0}} : ({q}) -> {q1}
      %no_s0 = tile.ub_alloc {{subgraph = 0}} : () -> {s}
      %no_s1 = tile.ub_alloc {{subgraph = 0}} : () -> {s}
      %no_p = tile.l1_alloc {{subgraph = 0}} : () -> {p1}
      %zero = tile.vec_dup {{scalar = 0.0, subgraph = 0}} : () -> {o}
      %last:{len(carried)} = scf.for %key = %c0 to %end step %columns
          iter_args({", ".join(f"{x} = {start}" for x, start, _ in carried)}) -> ({types}) {{
        {stage(0)}
        {stage(1)}
        {stage(2)}
        %s0_0, %s1_0 = scf.if %due0 -> ({s}, {s}) {{
          %k1 = tile.copy_in %k[%key0, 0] valid [%width0, {depth}] : ({k}) -> {k1}
          %qa = tile.l1_to_l0a %q1 : ({q1}) -> {qa}
          %kb = tile.l1_to_l0_bt %k1 : ({k1}) -> {kb}
          %sc = tile.a_mul_b %qa, %kb : ({qa}, {kb}) -> {sc}
          %s:2 = tile.l0c_copy_ub_dual_dst %sc {{ring, split = "m"}} : ({sc}) -> ({s}, {s})
          scf.yield %s#0, %s#1 : {s}, {s}
        }} else {{
          scf.yield %no_s0, %no_s1 : {s}, {s}
        }}
        %p_0 = scf.if %runs1 -> ({p1}) {{
          %empty = tile.l1_alloc valid [%height, %width1] : () -> {p1}
          %full = scf.for %r = %c0 to %half step %strip iter_args(%so_far = %empty) -> ({p1}) {{
            %r1 = arith.addi %r, %half : index
            {weights(0, "%so_far[%r, 0]")}
            {weights(1, "%filled0[%r1, 0]")}
            scf.yield %filled1 : {p1}
          }}
          scf.yield %full : {p1}
        }} else {{
          scf.yield %no_p : {p1}
        }}
        %new:2 = scf.if %runs2 -> ({o}, {o}) {{
          %v1 = tile.copy_in %v[%key2, 0] valid [%width2, {depth}] : ({k}) -> {k1}
          %pa = tile.l1_to_l0a %p_{lag} valid [%height, %width2] : ({p1}) -> {pa}
          %vb = tile.l1_to_l0b %v1 : ({k1}) -> {vb}
          %oc = tile.a_mul_b %pa, %vb : ({pa}, {vb}) -> {oc}
          %o:2 = tile.l0c_copy_ub_dual_dst %oc {{ring, split = "m"}} : ({oc}) -> ({o}, {o})
          %add0 = tile.add %o#0, %sum0 valid [%upper, {depth}] : ({o}, {o}) -> {o}
          %add1 = tile.add %o#1, %sum1 valid [%lower, {depth}] : ({o}, {o}) -> {o}
          scf.yield %add0, %add1 : {o}, {o}
        }} else {{
          scf.yield %sum0, %sum1 : {o}, {o}
        }}
        scf.yield {", ".join([*following, "%new#0", "%new#1"])} : {types}
      }} {{subgraph = 0}}
      tile.copy_out %last#{3 * lag}, %out[%row, 0] valid [%upper, {depth}]
          {{subgraph = 0}} : ({o}, {out}) -> ()
      tile.copy_out %last#{3 * lag + 1}, %out[%middle, 0] valid [%lower, {depth}]
          {{subgraph = 0}} : ({o}, {out}) -> ()
    }}
    func.return %out : {out}
  }}"""
    inputs = [x / 2 for x in normal((rows, depth), (keys, depth), (keys, depth))]
    q, k, v = (x.astype(np.float32) for x in inputs)
    weights = np.tanh(q @ k.T).astype(np.float16).astype(np.float32)
    if skip is not None:
        weights[:, skip * columns : (skip + 1) * columns] = 0
    if causal:
        weights *= np.arange(keys) // columns <= np.arange(rows)[:, None] // block
    return text, [*inputs, np.array([keys], np.int32)], weights @ v


def wide_blocks(rows, blocks, loops=1):
    """`y = -(a @ b)` in f16, of up to 32 rows. Each message is two products side by side."""
    width = 64 * blocks
    types = {
        "a": f"memref<{rows}x32xf16>",
        "b": f"memref<32x{width}xf16>",
        "y": f"memref<{rows}x{width}xf16>",
        "half": _tile(16, 64, "f16", "ub"),
        **{space: _tile(32, 32, "f16", space) for space in ("l1", "l0a", "l0b")},
        "l0c": _tile(32, 32, "f32", "l0c"),
    }
    upper, lower = min(rows, 16), max(rows - 16, 0)
    loop = f"""scf.for %block = %c0 to %width step %c64 {{
      %after = arith.addi %block, %c64 : index
      %empty0 = tile.ub_alloc valid [{upper}, 64] : () -> !half
      %empty1 = tile.ub_alloc valid [{lower}, 64] : () -> !half
      %full:2 = scf.for %j = %c0 to %c64 step %c32
          iter_args(%so_far0 = %empty0, %so_far1 = %empty1) -> (!half, !half) {{
        %column = arith.addi %block, %j : index
        %a1 = tile.copy_in %a[0, 0] valid [{rows}, 32] : (!a) -> !l1
        %b1 = tile.copy_in %b[0, %column] : (!b) -> !l1
        %a0 = tile.l1_to_l0a %a1 : (!l1) -> !l0a
        %b0 = tile.l1_to_l0b %b1 : (!l1) -> !l0b
        %c = tile.a_mul_b %a0, %b0 : (!l0a, !l0b) -> !l0c
        // fill
        %more0 = tile.l0c_copy_ub %c[0, 0], %so_far0[0, %j] valid [{upper}, 32]
            {{ring, sub_block = 0}} : (!l0c, !half) -> !half
        %more1 = tile.l0c_copy_ub %c[16, 0], %so_far1[0, %j] valid [{lower}, 32]
            {{ring, sub_block = 1}} : (!l0c, !half) -> !half
        scf.yield %more0, %more1 : !half, !half
      }}
      %n0 = tile.neg %full#0 : (!half) -> !half
      %n1 = tile.neg %full#1 : (!half) -> !half
      tile.copy_out %n0, %y[0, %block] : (!half, !y) -> ()
      tile.copy_out %n1, %y[{upper}, %block] : (!half, !y) -> ()
      // stores
    }} {{subgraph = 0}}
    """
    constants = {"c0": 0, "c32": 32, "c64": 64, "width": width, "last": width - 64}
    text = "\n".join(
        [
            *(f"!{name} = {type_}" for name, type_ in types.items()),
            "func.func @wide(%a: !a, %b: !b, %y: !y) {",
            *(f"%{name} = arith.constant {n} : index" for name, n in constants.items()),
            loop * loops,
            "func.return }",
        ]
    )
    a, b = (np.round(x) for x in normal((rows, 32), (32, width)))
    return text, [a, b, np.zeros((rows, width), np.float16)], -(a @ b)
