"""Programs for the tests of the trace and the page."""

# Every rank waits for all, and one of them signals late, from a line of its own.
LATE_RANK = 2
LATE_SIGNAL = f"""!x = tensor<16x64xf32>
!win = memref<16x64xf32>
!sig = memref<8xi32>
func.func @late(%x: !x) -> !x {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %late = arith.constant {LATE_RANK} : index
  %ranks = tile.group_size : () -> index
  %me = tile.rank : () -> index
  %data = tile.bind_tensor : () -> !win
  %arrived = tile.bind_tensor : () -> !sig
  %is_late = arith.cmpi eq, %me, %late : index
  scf.for %peer = %c0 to %ranks step %c1 {{
    scf.if %is_late {{
      %sent = tile.shmem_put %x, %data[0, 0], %peer : (!x, !win, index) -> !tile.token
      tile.shmem_signal %arrived[0], %peer after [%sent] {{atomic = "add"}} : (!sig, index) -> ()
    }} else {{
      tile.shmem_signal %arrived[0], %peer {{atomic = "add"}} : (!sig, index) -> ()
    }}
  }}
  %ready = tile.shmem_wait_until %arrived[0], %ranks : (!sig, index) -> !tile.token
  %y = tile.shmem_get %data[0, 0], %me after [%ready] : (!win, index) -> !x
  func.return %y : !x
}}
"""
LATE_LINE = LATE_SIGNAL[: LATE_SIGNAL.index("after [%sent]")].count("\n") + 1

# Lines 3 to 6 share one leaf, and each needs the one before.
FOUR_MATMULS = """!m = tensor<512x512xf16>
func.func @four(%x: !m, %w0: !m, %w1: !m, %w2: !m, %w3: !m) -> !m {
  %a = tile.a_mul_b %x, %w0 : (!m, !m) -> !m
  %b = tile.a_mul_b %a, %w1 : (!m, !m) -> !m
  %c = tile.a_mul_b %b, %w2 : (!m, !m) -> !m
  %d = tile.a_mul_b %c, %w3 : (!m, !m) -> !m
  func.return %d : !m
}
"""


def layered_model(layers):
    """As a front end writes it. Each layer has a linear, and then an exp with a fused sqrt."""

    def at(scope, op, line):
        return f'loc(callsite("aten.{op}"("model.py":{line}:1) at "model.layers.{scope}"))'

    weights = ", ".join(f"%w{n}: !m" for n in range(layers))
    body = "".join(
        f"""  %h{n} = tile.a_mul_b %x{n}, %w{n} : (!m, !m) -> !m {at(f"{n}.mlp", "linear", 7)}
  %e{n} = tile.exp %h{n} : (!m) -> !m {at(f"{n}.act", "exp", 8)}
  %x{n + 1} = tile.sqrt %e{n} : (!m) -> !m {at(f"{n}.act", "sqrt", 9)}
"""
        for n in range(layers)
    )
    head = f"!m = tensor<128x128xf16>\nfunc.func @model(%x0: !m, {weights}) -> !m {{\n"
    return f"{head}{body}  func.return %x{layers} : !m\n}}\n"


def finished(text):
    """Marks a program as lowered, so that it is simulated as it stands."""
    stages = '["converted", "scheduled", "planned", "synchronised"]'
    return f"builtin.module attributes {{npu.stages = {stages}}} {{\n{text}}}"
