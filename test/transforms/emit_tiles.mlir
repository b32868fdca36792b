// RUN: tile-opt %s --split-input-file --emit-tiles | filecheck %s
// RUN: tile-opt %s --split-input-file --tile-compile --validate-passes -o %t

// Blocks are tasks, and the loops stand in the given order. The row is loaded outside the inner one.
!x = tensor<100x64xf32>
func.func @vector(%x: !x, %row: tensor<1x64xf32>) -> !x {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [i1 = 64 tile 32, i0 = 100 block 50 tile 10]>} -> !x {
    %sum = tile.add %x, %row : (!x, tensor<1x64xf32>) -> !x
    tile.yield %sum : (!x) -> ()
  }
  func.return %r : !x
}
// CHECK-LABEL: func.func @vector
// CHECK:      scf.for %first = %c0 to %c100 step %c50
// CHECK-NEXT:   scf.for {{.*}} to %c64 step %c32
// CHECK:          tile.copy_in %row
// CHECK-NEXT:     scf.for {{.*}} to %c50 step %c10
// CHECK:            tile.copy_in %x{{.*}} -> tensor<10x32xf32, #tile.space<ub>>

// -----

// A tiled reduction carries its state.
!x = tensor<4x200xf32>
!sum = tensor<4x1xf32>
func.func @tiled_reduction(%x: !x) -> !sum {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [i0 = 4 tile 4, r0 = 200 tile 64]>} -> !sum {
    %sum = tile.rowsum_single %x {axis = 1} : (!x) -> !sum
    tile.yield %sum : (!sum) -> ()
  }
  func.return %r : !sum
}
// CHECK-LABEL: func.func @tiled_reduction
// CHECK:      tile.vec_dup
// CHECK-NEXT: scf.for {{.*}} to %c200 step %c64 iter_args
// CHECK:        tile.rowsum_single
// CHECK-NEXT:   tile.pairsum

// -----

// Each task of a split reduction stores a part, and a second kernel adds them.
!x = tensor<4x200xf32>
!sum = tensor<4x1xf32>
func.func @split_reduction(%x: !x) -> !sum {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [i0 = 4 tile 4, r0 = 200 block 40 tile 40]>} -> !sum {
    %sum = tile.rowsum_single %x {axis = 1} : (!x) -> !sum
    tile.yield %sum : (!sum) -> ()
  }
  func.return %r : !sum
}
// CHECK-LABEL: func.func @split_reduction
// CHECK:      %parts = memref.alloc() : memref<5x4x1xf32>
// CHECK-NEXT: scf.for %part = %c0 to %c5
// CHECK:        tile.copy_out %{{.*}}, %parts[%part, 0, 0]
// CHECK:      tile.rowsumline {{.*}}subgraph = 1

// -----

// Several results share their loads.
!x = tensor<100x64xf32>
func.func @several_results(%x: !x, %y: !x) -> (!x, !x) {
  %r0, %r1 = tile.kernel {schedule = #tile.schedule<
      loops [i0 = 100 tile 20, i1 = 64 tile 64]>} -> (!x, !x) {
    %sum = tile.add %x, %y : (!x, !x) -> !x
    %difference = tile.sub %x, %y : (!x, !x) -> !x
    tile.yield %sum, %difference : (!x, !x) -> ()
  }
  func.return %r0, %r1 : !x, !x
}
// CHECK-LABEL: func.func @several_results
// CHECK:      %[[X:.*]] = tile.copy_in %x
// CHECK-NEXT: %[[Y:.*]] = tile.copy_in %y
// CHECK-NEXT: tile.add %[[X]], %[[Y]]
// CHECK-NEXT: tile.copy_out
// CHECK-NEXT: tile.sub %[[X]], %[[Y]]
// CHECK-NEXT: tile.copy_out

// -----

// A slice and a permutation are only the addressing of the load.
!x = tensor<6x10x64xf32>
!part = tensor<6x8x64xf32>
!y = tensor<8x6x64xf32>
func.func @folded_layouts(%x: !x) -> !y {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [i0 = 8 tile 4, i1 = 6 tile 6, i2 = 64 tile 64]>} -> !y {
    %part = tile.view %x[0, 2, 0] : (!x) -> !part
    %t = tile.permute %part {perm = array<i64: 1, 0, 2>} : (!part) -> !y
    %e = tile.exp %t : (!y) -> !y
    tile.yield %e : (!y) -> ()
  }
  func.return %r : !y
}
// CHECK-LABEL: func.func @folded_layouts
// CHECK:      scf.for
// CHECK:        tile.permute %x[0, %{{.*}}, 0] {{.*}} -> tensor<4x6x64xf32, #tile.space<ub>>
// CHECK-NEXT:   tile.exp
// CHECK-NEXT:   tile.copy_out

// -----

// A resident operand is loaded outside the loop along n, with all of K.
!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @resident(%a: !a, %b: !b) -> !c {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [m = 32 tile 32, n = 96 tile 32, k = 256 tile 64 step 64],
      operands [resident, streamed]>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}
// CHECK-LABEL: func.func @resident
// CHECK:      tile.copy_in %a[0, 0] {{.*}} -> tensor<32x256xf16, #tile.space<l1>>
// CHECK-NEXT: scf.for {{.*}} to %c96 step %c32
// CHECK:        scf.for %k = %c0 to %c256 step %c64
// CHECK-NEXT:     tile.copy_in %b{{.*}} -> tensor<64x32xf16, #tile.space<l1>>

// -----

// A gradual one arrives during the first iteration along n, which is peeled.
!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @gradual(%a: !a, %b: !b) -> !c {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [m = 32 tile 32, n = 96 tile 32, k = 256 tile 64 step 64],
      operands [resident gradual, streamed]>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}
// CHECK-LABEL: func.func @gradual
// CHECK:      tile.l1_alloc {{.*}} -> tensor<32x256xf16, #tile.space<l1>>
// CHECK-NEXT: scf.for %k = %c0 to %c256 step %c64
// CHECK:        tile.copy_in %a[0, %k], %{{.*}}[0, %k]
// CHECK:      scf.for {{.*}} to %c64 step %c32
// CHECK-NOT:    tile.copy_in %a
// CHECK:      func.return

// -----

// Split-K.
!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @split_k(%a: !a, %b: !b) -> !c {
  %r = tile.kernel {schedule = #tile.schedule<
      loops [m = 32 tile 32, n = 96 tile 96, k = 256 block 64 tile 64 step 64],
      operands [streamed, streamed]>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}
// CHECK-LABEL: func.func @split_k
// CHECK:      %parts = memref.alloc() : memref<4x32x96xf32>
// CHECK-NEXT: scf.for %part = %c0 to %c4
// CHECK:        tile.a_mul_b
// CHECK:        tile.copy_out %{{.*}}, %parts[%part, 0, 0]
// CHECK:      tile.rowsumline

// -----

// With a lag, the vector work of the first tile comes before the loop, and the last matmul after it.
!x = tensor<64x32xf16>
!w = tensor<32x48xf16>
!y = tensor<64x48xf32>
module attributes {tile.arch = 3510} {
  func.func @mixed(%x: !x, %w: !w) -> !y {
    %r = tile.kernel {schedule = #tile.schedule<
        loops [m = 64 tile 16, n = 48 tile 48, k = 32 tile 32 step 32],
      operands [computed, block], lag 1>} -> !y {
      %a = tile.abs %x : (!x) -> !x
      %y = tile.a_mul_b %a, %w : (!x, !w) -> !y
      tile.yield %y : (!y) -> ()
    }
    func.return %r : !y
  }
}
// CHECK-LABEL: func.func @mixed
// CHECK-COUNT-2: tile.abs {{.*}} -> tensor<8x32xf16, #tile.space<ub>>
// CHECK-NOT:  tile.a_mul_b
// CHECK:      scf.for
// CHECK:        tile.a_mul_b
// CHECK-COUNT-2: tile.abs
// CHECK:        scf.yield
// CHECK:      tile.a_mul_b
