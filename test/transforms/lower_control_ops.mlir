// RUN: tile-opt %s --lower-control-ops | filecheck %s

!x = tensor<4x8xf32>
func.func @f(%a: !x, %b: !x) -> !x {
  %r = tile.fused_op %a, %b {subgraph = 3} : (!x, !x) -> !x {
  ^bb0(%p: !x, %q: !x):
    %d = tile.sub %q, %p : (!x, !x) -> !x
    tile.yield %d : (!x) -> ()
  }
  %sent = tile.cv_sync_src {src_core = "AIV", dst_core = "AIC", src_pipe = "MTE3", dst_pipe = "MTE2", event_id = 9} : () -> !tile.token
  tile.cv_sync_dst after [%sent] {src_core = "AIV", dst_core = "AIC", src_pipe = "MTE3", dst_pipe = "MTE2", event_id = 9} : () -> ()
  %n = tile.neg %r after [%sent] {subgraph = 3} : (!x) -> !x
  func.return %n : !x
}
// CHECK:      %d = tile.sub %b, %a {subgraph = 3 : i64}
// CHECK-NEXT: %sent = tile.nop : () -> !tile.token
// CHECK-NEXT: %n = tile.neg %d after [%sent]
// CHECK-NEXT: func.return %n
