"""How well the pipes of one core overlap in a hand-written loop, in simulated time.

Exits with 1 if the loop takes over 1.25 times as long as its busiest pipe.
"""

import sys

from harness import heading, row, simulated

MOST_IDLING = 1.25

ONE_CORE_ADD = """
!gm = memref<{all_rows}x1024xf32>
!ub = tensor<{rows}x1024xf32, #tile.space<ub>>
func.func @add(%a: !gm, %b: !gm, %sum: !gm) {{
  %c0 = arith.constant 0 : index
  %step = arith.constant {rows} : index
  %end = arith.constant {all_rows} : index
  scf.for %row = %c0 to %end step %step {{
    %x = tile.copy_in %a[%row, 0] : (!gm) -> !ub
    %y = tile.copy_in %b[%row, 0] : (!gm) -> !ub
    %z = tile.add %x, %y : (!ub, !ub) -> !ub
    tile.copy_out %z, %sum[%row, 0] : (!ub, !gm) -> ()
  }} {{subgraph = 0}}
  func.return
}}
"""


def overlap():
    heading("One-core add, tile", "Simulated time over that of the busiest pipe", "At most")
    met = True
    for rows in (1, 2, 4, 7, 8):
        report = simulated(ONE_CORE_ADD.format(rows=rows, all_rows=240 * rows))
        busiest = max(use.max_cycles for use in report.pipes["AIV"].values())
        ratio = (report.cycles - report.launch_cycles) / busiest
        # With 4 KiB tiles, seven event ids cannot cover the latency of a load.
        row(f"{4 * rows} KiB", f"{ratio:.2f}", MOST_IDLING if rows > 1 else "")
        met &= rows == 1 or ratio <= MOST_IDLING
    return met


if __name__ == "__main__":
    sys.exit(not overlap())
