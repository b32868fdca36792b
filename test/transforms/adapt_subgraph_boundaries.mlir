// RUN: tile-opt %s --split-input-file --verify-diagnostics --adapt-subgraph-boundaries | filecheck %s

!gm = memref<?x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>

// Each iteration has its own workspace. %t is loaded again, and %e keeps its run-time height.
// CHECK-LABEL: @in_a_loop
// CHECK-NEXT: scf.for
// CHECK-NEXT: %e = memref.alloc() : memref<16x64xf32>
// CHECK-NEXT: %h = arith.subi %end, %row : index
// CHECK-NEXT: %t = tile.copy_in %x[%row, 0] valid [%h, 64] {subgraph = 0
// CHECK-NEXT: %e_1 = tile.exp %t {subgraph = 0
// CHECK-NEXT: tile.copy_out %e_1, %e[0, 0] {subgraph = 0
// CHECK-NEXT: %e_2 = tile.copy_in %e[0, 0] valid [%h, 64] {subgraph = 1
// CHECK-NEXT: %t_1 = tile.copy_in %x[%row, 0] valid [%h, 64] {subgraph = 1
// CHECK-NEXT: tile.add %e_2, %t_1 {subgraph = 1
func.func @in_a_loop(%x: !gm, %y: !gm, %first: index, %end: index, %step: index) {
  scf.for %row = %first to %end step %step {
    %h = arith.subi %end, %row {subgraph = 0} : index
    %t = tile.copy_in %x[%row, 0] valid [%h, 64] {subgraph = 0} : (!gm) -> !ub
    %e = tile.exp %t {subgraph = 0} : (!ub) -> !ub
    %s = tile.add %e, %t {subgraph = 1} : (!ub, !ub) -> !ub
    tile.copy_out %s, %y[%row, 0] {subgraph = 1} : (!ub, !gm) -> ()
  }
  func.return
}

// -----

!gm = memref<16x16xf16>
!ub = tensor<16x16xf16, #tile.space<ub>>
!l0a = tensor<16x16xf16, #tile.space<l0a>>
!l0b = tensor<16x16xf16, #tile.space<l0b>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>

// The product narrows as it is stored. Subgraph 0 only loaded, so it goes.
// CHECK-LABEL: @out_of_l0c
// CHECK-SAME: tile.subgraph_count = 2
// CHECK-NEXT: %c = memref.alloc() : memref<16x16xf16>
// CHECK-NEXT: tile.copy_in %x[0, 0] {subgraph = 0 {{.*}}l0a>>
// CHECK-NEXT: tile.copy_in %x[0, 0] {subgraph = 0 {{.*}}l0b>>
// CHECK-NEXT: %c_1 = tile.a_mul_b
// CHECK-NEXT: tile.copy_out %c_1, %c[0, 0] {subgraph = 0
// CHECK-NEXT: %u = tile.copy_in %c[0, 0] {subgraph = 1
// CHECK-NEXT: tile.copy_out %u, %y[0, 0] {subgraph = 1
func.func @out_of_l0c(%x: !gm, %y: !gm) attributes {tile.subgraph_count = 3} {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !l0a
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !l0b
  %c = tile.a_mul_b %a, %b {subgraph = 1} : (!l0a, !l0b) -> !l0c
  %u = tile.convert %c {subgraph = 1} : (!l0c) -> !ub
  tile.copy_out %u, %y[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  func.return
}

// -----

!gm = memref<16x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>

// A scalar from a tensor is read again, with the arithmetic on it.
// CHECK-LABEL: @scalar
// CHECK: %n_1 = tile.get_data %lengths[0] {subgraph = 1
// CHECK-NEXT: %h_1 = arith.addi %n_1, %n_1 {subgraph = 1
// CHECK-NEXT: tile.copy_in %x[0, 0] valid [%h_1, 64] {subgraph = 1
func.func @scalar(%x: !gm, %y: !gm, %z: !gm, %lengths: memref<1xi32>) {
  %n = tile.get_data %lengths[0] {subgraph = 0} : (memref<1xi32>) -> index
  %h = arith.addi %n, %n {subgraph = 0} : index
  %t = tile.copy_in %x[0, 0] valid [%h, 64] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %t, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  tile.copy_out %t, %z[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
  func.return
}

// -----

!l0a = tensor<16x16xf16, #tile.space<l0a>>
!l0b = tensor<16x16xf16, #tile.space<l0b>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>

// CHECK: error: %c comes from another subgraph, and 2201 has no path from gm to l0c
// CHECK: note: keep all steps of one accumulation in one subgraph
func.func @split_accumulation(%x: memref<16x16xf16>) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (memref<16x16xf16>) -> !l0a
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (memref<16x16xf16>) -> !l0b
  %c = tile.a_mul_b %a, %b {subgraph = 0} : (!l0a, !l0b) -> !l0c
  %d = tile.a_mulacc_b %a, %b, %c {subgraph = 1} : (!l0a, !l0b, !l0c) -> !l0c
  func.return
}

// -----

!l0c = tensor<16x16xf32, #tile.space<l0c>>

// CHECK: error: scf.for stays in the root, so it cannot yield a tile in l0c
func.func @root_loop(%n: index) {
  %c = tile.l0c_alloc {subgraph = 0} : () -> !l0c
  %d = scf.for %i = %n to %n step %n iter_args(%acc = %c) -> (!l0c) {
    scf.yield %acc : !l0c
  }
  func.return
}
