// RUN: tile-opt %s --split-input-file --verify-diagnostics --partition-subgraphs | filecheck %s

!gm = memref<32x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>

// Interleaved regions are drawn apart, and each loads %g for itself.
// CHECK-LABEL: @shared_load
// CHECK-NEXT: tile.copy_in %gamma[0, 0] {subgraph = 0
// CHECK-NEXT: tile.copy_in %x[0, 0] {subgraph = 0
// CHECK-NEXT: %top = tile.mul %a, %g {subgraph = 0
// CHECK-NEXT: tile.copy_out %top, %x[0, 0] {subgraph = 0
// CHECK-NEXT: tile.copy_in %gamma[0, 0] {subgraph = 1
// CHECK-NEXT: tile.copy_in %x[16, 0] {subgraph = 1
// CHECK-NEXT: %bottom = tile.mul %b, %g_1 {subgraph = 1
// CHECK-NEXT: tile.copy_out %bottom, %x[16, 0] {subgraph = 1
// CHECK-NEXT: func.return
func.func @shared_load(%x: !gm, %gamma: !gm) {
  %g = tile.copy_in %gamma[0, 0] : (!gm) -> !ub
  %a = tile.copy_in %x[0, 0] : (!gm) -> !ub
  %b = tile.copy_in %x[16, 0] : (!gm) -> !ub
  %top = tile.mul %a, %g : (!ub, !ub) -> !ub
  %bottom = tile.mul %b, %g : (!ub, !ub) -> !ub
  tile.copy_out %top, %x[0, 0] : (!ub, !gm) -> ()
  tile.copy_out %bottom, %x[16, 0] : (!ub, !gm) -> ()
  func.return
}

// -----

!gm = memref<32x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>

// An op between two of a given subgraph has to join it. New ids follow the given ones.
// CHECK-LABEL: @given
// CHECK-SAME: tile.subgraph_count = 2
// CHECK-NEXT: tile.copy_in %x[0, 0] {subgraph = 0
// CHECK-NEXT: tile.exp %t {subgraph = 0
// CHECK-NEXT: tile.neg %e {subgraph = 0
// CHECK-NEXT: tile.abs %n {subgraph = 1
// CHECK-NEXT: tile.copy_out %a, %y[0, 0] {subgraph = 1
func.func @given(%x: !gm, %y: !gm) attributes {tile.subgraph_count = 1} {
  %t = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %e = tile.exp %t : (!ub) -> !ub
  %n = tile.neg %e {subgraph = 0} : (!ub) -> !ub
  %a = tile.abs %n : (!ub) -> !ub
  tile.copy_out %a, %y[0, 0] : (!ub, !gm) -> ()
  func.return
}

// -----

!gm = memref<?x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>

// The outer loop yields no tile and stays in the root. The inner one goes whole.
// CHECK-LABEL: @loops
// CHECK-NEXT: scf.for %i
// CHECK-NEXT: tile.vec_dup {{.*}}subgraph = 0
// CHECK-NEXT: scf.for %j
// CHECK-NEXT: tile.copy_in %x[%j, 0] :
// CHECK-NEXT: tile.add %acc, %t :
// CHECK-NEXT: scf.yield
// CHECK-NEXT: }{{ ?}}{subgraph = 0
// CHECK-NEXT: tile.copy_out %sum, %y[%i, 0] {subgraph = 0
// CHECK-NEXT: }
// CHECK-NEXT: func.return
func.func @loops(%x: !gm, %y: !gm, %first: index, %end: index, %step: index) {
  scf.for %i = %first to %end step %step {
    %zero = tile.vec_dup {scalar = 0.0} : () -> !ub
    %sum = scf.for %j = %first to %i step %step iter_args(%acc = %zero) -> (!ub) {
      %t = tile.copy_in %x[%j, 0] : (!gm) -> !ub
      %s = tile.add %acc, %t : (!ub, !ub) -> !ub
      scf.yield %s : !ub
    }
    tile.copy_out %sum, %y[%i, 0] : (!ub, !gm) -> ()
  }
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>
!l0a = tensor<16x16xf32, #tile.space<l0a>>
!l0b = tensor<16x16xf32, #tile.space<l0b>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>

// CHECK: error: tile.exp must run in the middle of one accumulation in l0c, and cannot be part of it
// CHECK: note: that starts here
func.func @accumulator_on_a_cycle(%x: !gm) {
  %a = tile.copy_in %x[0, 0] : (!gm) -> !l0a
  %b = tile.copy_in %x[0, 0] : (!gm) -> !l0b
  %c = tile.a_mul_b %a, %b : (!l0a, !l0b) -> !l0c
  %u = tile.convert %c : (!l0c) -> !ub
  %e = tile.exp %u : (!ub) -> !ub
  %back = tile.convert %e : (!ub) -> !l0a
  %d = tile.a_mulacc_b %back, %b, %c : (!l0a, !l0b, !l0c) -> !l0c
  func.return
}

// -----

!ub = tensor<16xf32, #tile.space<ub>>

// CHECK: error: the given subgraphs form a cycle
// CHECK: note: subgraph 0 is on the cycle
// CHECK: note: subgraph 1 is on the cycle
func.func @given_cycle() {
  %a = tile.vec_dup {scalar = 1.0, subgraph = 0} : () -> !ub
  %b = tile.exp %a {subgraph = 1} : (!ub) -> !ub
  %c = tile.exp %b : (!ub) -> !ub
  %d = tile.exp %c {subgraph = 0} : (!ub) -> !ub
  func.return
}

// -----

// CHECK: error: %t has no space; run assign-memory-spaces first
func.func @no_space(%x: memref<16xf32>) {
  %t = tile.copy_in %x[0] : (memref<16xf32>) -> tensor<16xf32>
  func.return
}
