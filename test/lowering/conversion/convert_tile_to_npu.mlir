// RUN: tile-opt %s --split-input-file --verify-diagnostics -p outline-subgraphs-to-func,convert-tile-to-npu | filecheck %s

// The valid shape flows into every window, and scratch becomes a buffer.
!gm = memref<32x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
!column = tensor<16x1xf32, #tile.space<ub>>
func.func @windows(%x: !gm, %h: index) {
  %t = tile.copy_in %x[0, 0] valid [%h, 50] {subgraph = 0} : (!gm) -> !ub
  %m = tile.rowmax_single %t {subgraph = 0} : (!ub) -> !column
  %d = tile.sub %t, %m {subgraph = 0} : (!ub, !column) -> !ub
  tile.copy_out %d, %x[16, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return
}
// CHECK:      builtin.module attributes {tile.arch = 2201 : i64, npu.stages = ["converted"]}
// CHECK:      func.func private @windows_leaf0
// CHECK:      %t = npu.buffer : memref<16x64xf32, #tile.space<ub>>
// CHECK-NEXT: npu.copy copy_in ins(%x size [%h, 50]) outs(%t size [%h, 50])
// CHECK:      npu.vector rowmax_single ins(%t size [%h, 50]) outs(%m size [%h, 1]) scratch(%scratch)
// CHECK:      npu.vector sub ins(%t size [%h, 50], %m size [%h, 1]) outs(%d size [%h, 50])
// CHECK-NEXT: npu.copy copy_out ins(%d size [%h, 50]) outs(%x[16, 0] size [%h, 50])

// -----

// A carried tile is one buffer, updated in place. Its start is still needed, so it is copied.
!gm = memref<16x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
func.func @carried(%x: !gm, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %t = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %power = scf.for %i = %c0 to %n step %c1 iter_args(%p = %t) -> (!ub) {
    %next = tile.mul %p, %t : (!ub, !ub) -> !ub
    scf.yield %next : !ub
  } {subgraph = 0}
  tile.copy_out %power, %x[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return
}
// CHECK:      func.func private @carried_leaf0
// CHECK:      npu.copy copy_ub_to_ub ins(%t) outs(%[[P:.*]]) :
// CHECK-NEXT: scf.for %i = %c0 to %n step %c1 {
// CHECK-NEXT:   npu.vector mul ins(%[[P]], %t) outs(%[[P]])
// CHECK-NEXT: }
// CHECK-NEXT: npu.copy copy_out ins(%[[P]])

// -----

!gm = memref<16x16xf32>
!a = tensor<16x16xf32, #tile.space<l0a>>
!b = tensor<16x16xf32, #tile.space<l0b>>
!c = tensor<16x16xf32, #tile.space<l0c>>
func.func @accumulator_needed_twice(%x: !gm, %y: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !a
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !b
  %once = tile.a_mul_b %a, %b {subgraph = 0} : (!a, !b) -> !c
  // CHECK: convert_tile_to_npu.mlir:[[# @LINE + 1]]:12: error: tile.a_mulacc_b: %once would have to be copied
  %twice = tile.a_mulacc_b %a, %b, %once {subgraph = 0} : (!a, !b, !c) -> !c
  tile.copy_out %once, %x[0, 0] {subgraph = 0} : (!c, !gm) -> ()
  tile.copy_out %twice, %y[0, 0] {subgraph = 0} : (!c, !gm) -> ()
  func.return
}
