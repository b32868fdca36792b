// RUN: tile-opt %s --arch 3510 --split-mixed-subgraphs | filecheck %s
// RUN: tile-opt %s --arch 3510 --split-mixed-subgraphs --remarks --verify-diagnostics
// RUN: tile-run %s --arch 3510 --check
// RUN: tile-run %samples/mixed_cores.mlir --arch 3510 --check | filecheck %s --check-prefix KEPT

// KEPT: 1 task of 1 leaf

!gm = memref<16x16xf32>
!tile = tensor<16x16xf32>
!l0c = tensor<16x16xf32, #tile.space<l0c>>
!l1 = tensor<16x16xf32, #tile.space<l1>>
!l0a = tensor<16x16xf32, #tile.space<l0a>>
!l0b = tensor<16x16xf32, #tile.space<l0b>>
!ub = tensor<8x16xf32, #tile.space<ub>>

// The copy to ub stands in another subgraph than its source, and a task cannot read another's l0c.
func.func @f(%x: !gm, %y: !gm) {
  %t = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !l1
  %a = tile.l1_to_l0a %t {subgraph = 0} : (!l1) -> !l0a
  %b = tile.l1_to_l0b %t {subgraph = 0} : (!l1) -> !l0b
  %c = tile.a_mul_b %a, %b {subgraph = 0} : (!l0a, !l0b) -> !l0c
  // expected-remark @below {{tile.l0c_copy_ub goes through global memory}}
  %half = tile.l0c_copy_ub %c[8, 0] {relu, subgraph = 2} : (!l0c) -> !ub
  tile.copy_out %half, %y[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  %other = tile.copy_in %x[0, 0] {subgraph = 1} : (!gm) -> !ub
  tile.copy_out %other, %y[8, 0] {subgraph = 1} : (!ub, !gm) -> ()
  func.return
}
// CHECK:      %through = memref.alloc() : memref<16x16xf32>
// CHECK:      %c = tile.a_mul_b %a, %b {subgraph = 0 : i64}
// CHECK-NEXT: tile.l0c_copy_out %c[8, 0], %through[0, 0] valid [8, 16] {relu} :
// CHECK-NEXT: %half = tile.copy_in %through[0, 0] valid [8, 16] {subgraph = 2 : i64}
// CHECK:      %other = tile.copy_in %x[0, 0] {subgraph = 1 : i64}
