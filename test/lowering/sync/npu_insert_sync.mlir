// RUN: tile-opt %s --split-input-file -p outline-subgraphs-to-func,convert-tile-to-npu,npu-plan-memory,npu-insert-sync | filecheck %s

// One flag covers both loads. A reused buffer starts out free, and no flag is left set. The stores
// of different iterations are disjoint, so they need no barrier.
!gm = memref<?x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
func.func @add(%a: !gm, %b: !gm, %y: !gm, %n: index) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %c0 to %n step %c16 {
    %p = tile.copy_in %a[%i, 0] : (!gm) -> !ub
    %q = tile.copy_in %b[%i, 0] : (!gm) -> !ub
    %sum = tile.add %p, %q : (!ub, !ub) -> !ub
    tile.copy_out %sum, %y[%i, 0] : (!ub, !gm) -> ()
  } {subgraph = 0}
  func.return
}
// CHECK-LABEL: func.func private @add_leaf0
// CHECK:      npu.set_flag <V, MTE2, 0>
// CHECK-NEXT: npu.set_flag <MTE3, V, 0>
// CHECK-NEXT: scf.for
// CHECK-NEXT:   %p = npu.buffer
// CHECK-NEXT:   npu.wait_flag <V, MTE2, 0>
// CHECK-NEXT:   npu.copy copy_in
// CHECK-NEXT:   %q = npu.buffer
// CHECK-NEXT:   npu.copy copy_in
// CHECK-NEXT:   npu.set_flag <MTE2, V, 0>
// CHECK-NEXT:   %sum = npu.buffer
// CHECK-NEXT:   npu.wait_flag <MTE3, V, 0>
// CHECK-NEXT:   npu.wait_flag <MTE2, V, 0>
// CHECK-NEXT:   npu.vector add
// CHECK-NEXT:   npu.set_flag <V, MTE3, 0>
// CHECK-NEXT:   npu.set_flag <V, MTE2, 0>
// CHECK-NEXT:   npu.wait_flag <V, MTE3, 0>
// CHECK-NEXT:   npu.copy copy_out
// CHECK-NEXT:   npu.set_flag <MTE3, V, 0>
// CHECK-NEXT: }
// CHECK-NEXT: npu.wait_flag <V, MTE2, 0>
// CHECK-NEXT: npu.wait_flag <MTE3, V, 0>
// CHECK-NEXT: func.return

// -----

// Global memory needs order too: overlapping stores a barrier, and a load after them a flag.
!gm = memref<64x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
func.func @global(%x: !gm, %y: !gm) {
  %z = tile.vec_dup {scalar = 0.0, subgraph = 0} : () -> !ub
  tile.copy_out %z, %x[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  tile.copy_out %z, %x[16, 0] {subgraph = 0} : (!ub, !gm) -> ()
  tile.copy_out %z, %x[24, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %t = tile.copy_in %x[30, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %t, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return
}
// CHECK-LABEL: func.func private @global_leaf0
// CHECK:      npu.copy copy_out ins(%z) outs(%x size
// CHECK-NEXT: npu.copy copy_out ins(%z) outs(%x[16, 0]
// CHECK-NEXT: npu.barrier <MTE3>
// CHECK-NEXT: npu.copy copy_out ins(%z) outs(%x[24, 0]
// CHECK-NEXT: npu.set_flag <MTE3, MTE2, 0>
// CHECK:      npu.wait_flag <MTE3, MTE2, 0>
// CHECK-NEXT: npu.copy copy_in

// -----

// A matmul of fewer than ten fractals may overlap the next one.
!gm = memref<64x64xf16>
!a = tensor<64x16xf16, #tile.space<l0a>>
!b = tensor<16x64xf16, #tile.space<l0b>>
!c = tensor<64x64xf32, #tile.space<l0c>>
func.func @small_matmuls(%x: !gm, %y: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !a
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !b
  %large = tile.a_mul_b %a, %b {subgraph = 0} : (!a, !b) -> !c
  %small = tile.a_mulacc_b %a, %b, %large valid [48, 48] {subgraph = 0} : (!a, !b, !c) -> !c
  %last = tile.a_mulacc_b %a, %b, %small {subgraph = 0} : (!a, !b, !c) -> !c
  tile.copy_out %last, %y[0, 0] {subgraph = 0} : (!c, !gm) -> ()
  func.return
}
// CHECK-LABEL: func.func private @small_matmuls_leaf0
// CHECK:      npu.cube a_mul_b
// CHECK-NEXT: npu.cube a_mulacc_b
// CHECK-NEXT: npu.barrier <M>
// CHECK-NEXT: npu.cube a_mulacc_b
