// RUN: tile-opt %s -p outline-subgraphs-to-func --split-input-file --verify-diagnostics | filecheck %s

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// CHECK: error: subgraph 1 is empty: tile.subgraph_count is 3
// CHECK-NEXT: func.func @empty
func.func @empty(%x: !gm) attributes {tile.subgraph_count = 3} {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %b = tile.copy_in %x[0, 0] {subgraph = 2} : (!gm) -> !ub
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// CHECK: error: the subgraphs form a cycle: 0 -> 1 -> 2 -> 0
// CHECK: note: subgraph 1 waits here for subgraph 0
// CHECK: %b = tile.copy_in %p
// CHECK: note: subgraph 2 waits here for subgraph 1
// CHECK: %c = tile.copy_in %q
// CHECK: note: subgraph 0 waits here for subgraph 2
// CHECK: %d = tile.copy_in %r
func.func @cycle(%x: !gm, %p: !gm, %q: !gm, %r: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %a, %p[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %b = tile.copy_in %p[0, 0] {subgraph = 1} : (!gm) -> !ub
  tile.copy_out %b, %q[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
  %c = tile.copy_in %q[0, 0] {subgraph = 2} : (!gm) -> !ub
  tile.copy_out %c, %r[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  %d = tile.copy_in %r[0, 0] {subgraph = 0} : (!gm) -> !ub
  func.return
}

// -----

!ints = memref<8xi32>
!tile = tensor<8xi32, #tile.space<ub>>

// CHECK: error: the subgraphs form a cycle: 0 -> the root's tile.get_data -> 0
func.func @cycle_through_the_root(%x: !ints, %y: !ints) {
  %a = tile.copy_in %x[0] {subgraph = 0} : (!ints) -> !tile
  tile.copy_out %a, %y[0] {subgraph = 0} : (!tile, !ints) -> ()
  %n = tile.get_data %y[0] : (!ints) -> index
  %b = tile.copy_in %x[0] valid [%n] {subgraph = 0} : (!ints) -> !tile
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

func.func @crossing(%x: !gm, %whole: tensor<16x16xf32>) -> !ub {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %n = tile.get_data %a[0, 0] {subgraph = 0} : (!ub) -> f32
  // CHECK: error: %a crosses from subgraph 0 to subgraph 1 in ub, but only global memory can cross
  // CHECK-NEXT: %b = tile.exp
  // CHECK: note: adapt-subgraph-boundaries inserts the store and the load
  %b = tile.exp %a {subgraph = 1} : (!ub) -> !ub
  // CHECK: error: %n crosses from subgraph 0 to subgraph 1 as f32
  // CHECK-NEXT: %c = tile.muls
  %c = tile.muls %b, %n {subgraph = 1} : (!ub, f32) -> !ub
  // CHECK: error: %whole crosses from the root to subgraph 1 as a tensor
  // CHECK-NEXT: %d = tile.copy_in
  %d = tile.copy_in %whole[0, 0] {subgraph = 1} : (tensor<16x16xf32>) -> !ub
  // CHECK: error: %c crosses from subgraph 1 to the root in ub
  // CHECK-NEXT: func.return %c :
  func.return %c : !ub
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

func.func @two_sites(%x: !gm, %flag: i1) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  scf.if %flag {
    // CHECK: error: subgraph 0 lies on both sides of a loop or branch of the root
    // CHECK-NEXT: tile.copy_out %a, %x[0
    tile.copy_out %a, %x[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  }
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

func.func private @leaf() {
  func.return
}

func.func @calls(%x: !gm, %flag: i1) {
  tile.call @leaf() {subgraph = 0} : () -> ()
  // CHECK: error: subgraph 0 is already outlined
  // CHECK-NEXT: %a = tile.copy_in
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  scf.if %flag {
    // CHECK: error: this tile.call cannot be part of subgraph 1
    // CHECK-NEXT: tile.call @leaf
    tile.call @leaf() : () -> ()
  } {subgraph = 1}
  func.return
}

// -----

func.func @not_partitioned(%x: tensor<4xf32>) -> tensor<4xf32> {
  // CHECK: error: tile.exp has no subgraph id
  // CHECK-NEXT: %y = tile.exp
  %y = tile.exp %x : (tensor<4xf32>) -> tensor<4xf32>
  func.return %y : tensor<4xf32>
}
