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


def finished(text):
    """Marks a program as lowered, so that it is simulated as it stands."""
    stages = '["converted", "scheduled", "planned", "synchronised"]'
    return f"builtin.module attributes {{npu.stages = {stages}}} {{\n{text}}}"
