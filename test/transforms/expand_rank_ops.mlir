// RUN: tile-opt %s --split-input-file --verify-diagnostics -p expand-rank-ops,expand-rank-ops | filecheck %s

!ub = tensor<4x8xf32, #tile.space<ub>>
func.func @a_signal_leaves_its_subgraph(%x: memref<4x8xf32>, %peer: index) {
  %win = tile.bind_tensor {subgraph = 0} : () -> memref<4x8xf16>
  %sig = tile.bind_tensor : () -> memref<8xi32>
  %t = tile.copy_in %x[0, 0] {subgraph = 0} : (memref<4x8xf32>) -> !ub
  %sent = tile.shmem_store %t, %win, %peer {subgraph = 0} : (!ub, memref<4x8xf16>, index) -> !tile.token
  tile.shmem_signal %sent, %sig, %peer {subgraph = 0} : (!tile.token, memref<8xi32>, index) -> ()
  func.return
}

// CHECK:      %win = tile.bind_tensor : ()
// CHECK:      %[[THEIRS:.*]] = tile.shmem_get %win, %peer {inplace = true}
// CHECK-NEXT: %[[HALF:.*]] = tile.cast %t {subgraph = 0 : i64}
// CHECK-NEXT: %sent = tile.copy_out %[[HALF]], %[[THEIRS]][0, 0] {subgraph = 0 : i64}
// CHECK-NEXT: tile.shmem_signal %sig, %peer after [%sent] {subgraph = 1 : i64}

// -----

func.func @a_wait_inside_a_task(%sig: memref<8xi32>, %n: index) {
  scf.for %i = %n to %n step %n {
    tile.shmem_signal %sig : (memref<8xi32>) -> ()
    tile.shmem_wait_until %sig {expected = 1} : (memref<8xi32>) -> ()
  } {subgraph = 0}
  func.return
}

// CHECK: error: tile.shmem_signal is a task of its own, so it cannot share one with other ops
