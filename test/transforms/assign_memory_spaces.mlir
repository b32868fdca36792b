// RUN: tile-opt %s --split-input-file --verify-diagnostics --assign-memory-spaces | filecheck %s

!gm = memref<32x32xf16>
!tile = tensor<32x32xf16>

// CHECK-LABEL: @matmul_then_vector
// CHECK-NEXT: %a = tile.copy_in {{.*}} -> tensor<32x32xf16, #tile.space<l1>>
// CHECK-NEXT: %b = tile.copy_in {{.*}} -> tensor<32x32xf16, #tile.space<l1>>
// CHECK-NEXT: %0 = tile.convert %a {{.*}} -> tensor<32x32xf16, #tile.space<l0a>>
// CHECK-NEXT: %1 = tile.l1_to_l0_bt %b {{.*}} -> tensor<32x32xf16, #tile.space<l0b>>
// CHECK-NEXT: %c = tile.a_mul_b %0, %1 : {{.*}} -> tensor<32x32xf32, #tile.space<l0c>>
// CHECK-NEXT: %2 = tile.convert %c {subgraph = 7 : i64} {{.*}} -> tensor<32x32xf16, #tile.space<ub>>
// CHECK-NEXT: %m = tile.rowmaxline %2 {{.*}} -> tensor<1x32xf16, #tile.space<ub>>
// CHECK-NEXT: %d = tile.sub %2, %m
func.func @matmul_then_vector(%x: !gm, %y: !gm) {
  %a = tile.copy_in %x[0, 0] : (!gm) -> !tile
  %b = tile.copy_in %y[0, 0] : (!gm) -> !tile
  %c = tile.a_mul_b %a, %b {transpose_b} : (!tile, !tile) -> !tile
  %m = tile.rowmax_single %c {axis = 0, subgraph = 7} : (!tile) -> tensor<1x32xf16>
  %d = tile.sub %c, %m {subgraph = 7} : (!tile, tensor<1x32xf16>) -> !tile
  tile.copy_out %d, %y[0, 0] : (!tile, !gm) -> ()
  func.return
}

// -----

!gm = memref<32x32xf32>
!tile = tensor<32x32xf32>

// A sum of products stays in l0c. One that starts from a fill cannot get there.
// CHECK-LABEL: @carried
// CHECK: scf.for {{.*}} -> (tensor<32x32xf32, #tile.space<l0c>>, tensor<32x32xf32, #tile.space<ub>>)
// CHECK: %more = tile.a_mulacc_b {{.*}}, %sum :
// CHECK: tile.a_mul_b
// CHECK: %also = tile.add {{.*}}, %filled :
func.func @carried(%x: !gm, %y: !gm, %n: index) {
  %a = tile.copy_in %x[0, 0] : (!gm) -> !tile
  %first = tile.a_mul_b %a, %a : (!tile, !tile) -> !tile
  %ones = tile.vec_dup {scalar = 1.0} : () -> !tile
  %p, %q = scf.for %i = %n to %n step %n iter_args(%sum = %first, %filled = %ones) -> (!tile, !tile) {
    %more = tile.a_mulacc_b %a, %a, %sum : (!tile, !tile, !tile) -> !tile
    %also = tile.a_mulacc_b %a, %a, %filled : (!tile, !tile, !tile) -> !tile
    scf.yield %more, %also : !tile, !tile
  }
  func.return
}

// -----

!gm = memref<32x32xf32>
!tile = tensor<32x32xf32>

// CHECK-LABEL: func.func private @leaf
// CHECK-NEXT: %t = tile.copy_in {{.*}} -> tensor<32x32xf32, #tile.space<ub>>
// CHECK-NEXT: %0 = tile.relu %t
// CHECK-NEXT: tile.copy_out %0, %y[0, 0] :
func.func private @leaf(%x: !gm, %y: !gm) {
  %t = tile.copy_in %x[0, 0] : (!gm) -> !tile
  tile.copy_out %t, %y[0, 0] {relu} : (!tile, !gm) -> ()
  func.return
}
func.func @root(%x: !gm, %y: !gm) {
  tile.call @leaf(%x, %y) : (!gm, !gm) -> ()
  func.return
}

// -----

!tile = tensor<2x16x16xf32>

func.func @batched(%x: memref<2x16x16xf32>) {
  %a = tile.copy_in %x[0, 0, 0] : (memref<2x16x16xf32>) -> !tile
  // CHECK: assign_memory_spaces.mlir:[[# @LINE + 1]]:{{.*}} error: tile.a_mul_b: a matmul of tiles takes no batch axes
  %c = tile.a_mul_b %a, %a : (!tile, !tile) -> !tile
  func.return
}

// -----

// CHECK: error: %x is a tensor, and a tile graph takes and returns memrefs
// CHECK: note: expand-to-tiles turns whole tensors into memrefs
func.func @whole(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e = tile.exp %x : (tensor<8xf32>) -> tensor<8xf32>
  func.return %e : tensor<8xf32>
}
