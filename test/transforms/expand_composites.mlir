// RUN: tile-opt %s --split-input-file -p expand-composites --print-debuginfo | filecheck %s

!ub = tensor<8x32xf32, #tile.space<ub>>

func.func @gather(%x: memref<64x32xf32>, %i: memref<8xi32>, %n: index, %out: memref<8x32xf32>) {
  %r = tile.gather %x, %i valid [%n, 32] {subgraph = 3} : (memref<64x32xf32>, memref<8xi32>) -> !ub loc("k":1:2)
  tile.copy_out %r, %out[0, 0] {subgraph = 3} : (!ub, memref<8x32xf32>) -> ()
  func.return
}

// CHECK-LABEL: @gather
// CHECK:      %[[EMPTY:.*]] = tile.ub_alloc valid [%n, 32] {subgraph = 3 : i64} {{.*}} loc("k":1:2)
// CHECK-NEXT: %r = scf.for %j = %c0 to %n step %c1 iter_args(%[[T:.*]] = %[[EMPTY]])
// CHECK-NEXT:   %index = tile.get_data %i[%j] {{.*}} loc("k":1:2)
// CHECK-NEXT:   %[[MORE:.*]] = tile.copy_in %x[%index, 0], %[[T]][%j, 0] valid [1, 32] {{.*}} loc("k":1:2)
// CHECK-NEXT:   scf.yield %[[MORE]]
// CHECK-NEXT: } {subgraph = 3 : i64}
// CHECK-NEXT: tile.copy_out %r,

// -----

!v = tensor<8x32xf32, #tile.space<ub>>
!i = tensor<8xi32, #tile.space<ub>>
!x = memref<4x64x32xf32>

// The valid shapes of the tiles bound the loop and the rows.
func.func @put(%x: !x, %n: index) {
  %v = tile.vec_dup valid [8, 20] {scalar = 1.0} : () -> !v
  %i = tile.range valid [%n] : () -> !i
  tile.index_put %x, %v, %i, %i {accumulate} : (!x, !v, !i, !i) -> ()
  func.return
}

// CHECK-LABEL: @put
// CHECK:      %[[COUNT:.*]] = arith.minsi %c8, %n
// CHECK:      scf.for %j = %c0 to %{{.*}} step %c1 {
// CHECK-NEXT:   %[[A:.*]] = tile.get_data %i[%j]
// CHECK-NEXT:   %[[B:.*]] = tile.get_data %i[%j]
// CHECK-NEXT:   tile.copy_out %v[%j, 0], %x[%[[A]], %[[B]], 0] valid [1, 20] {atomic_add = true}
// CHECK-NOT:  tile.index_put

// -----

!rows = memref<4x16xf16>
!cache = memref<?x16xf16>

// A source in global memory is loaded first, and negative indices are skipped.
func.func @outcast(%rows: !rows, %i: memref<1x4xi64>, %cache: !cache) {
  %done = tile.index_outcast %rows, %i, %cache {cache_mode = "pa_bsnd", subgraph = 0} : (!rows, memref<1x4xi64>, !cache) -> !tile.token
  func.return
}

// CHECK-LABEL: @outcast
// CHECK:      %[[T:.*]] = tile.copy_in %rows[0, 0] {subgraph = 0 : i64}
// CHECK-NEXT: scf.for %j = %c0 to %c4 step %c1 {
// CHECK-NEXT:   %index = tile.get_data %i[0, %j]
// CHECK-NEXT:   %[[WANTED:.*]] = arith.cmpi sge, %index, %c0
// CHECK-NEXT:   scf.if %[[WANTED]] {
// CHECK-NEXT:     tile.copy_out %[[T]][%j, 0], %cache[%index, 0] valid [1, 16]
// CHECK:      %done = tile.nop {subgraph = 0 : i64}
