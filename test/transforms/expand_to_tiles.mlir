// RUN: tile-opt %s --split-input-file -p 'expand-to-tiles{vec-tile=4,64 cube-tile=32,32,256}' | filecheck %s

// A chain is one kernel. Tasks are blocks of rows, the broadcast row is hoisted out of the leaf's
// loop, and the last tile is the same code with fewer valid rows.
!x = tensor<1001x64xf32>
func.func @chain(%x: !x, %row: tensor<1x64xf32>) -> !x {
  %sum = tile.add %x, %row : (!x, tensor<1x64xf32>) -> !x
  %e = tile.exp %sum : (!x) -> !x
  func.return %e : !x
}
// CHECK-LABEL: func.func @chain(%x: memref<1001x64xf32>, %row: memref<1x64xf32>) -> memref<1001x64xf32>
// CHECK:      %e = memref.alloc() : memref<1001x64xf32>
// CHECK-NEXT: scf.for %first = %c0 to %c1001 step %c24 {
// CHECK:        %[[ROW:.*]] = tile.copy_in %row[0, 0] {subgraph = 0 : i64}
// CHECK-NEXT:   scf.for %i = %c0 to %{{.*}} step %c4 {
// CHECK:          %[[X:.*]] = tile.copy_in %x[%[[AT:.*]], 0] valid [%[[H:.*]], 64] : {{.*}} -> tensor<4x64xf32, #tile.space<ub>>
// CHECK-NEXT:     %sum = tile.add %[[X]], %[[ROW]]
// CHECK-NEXT:     %[[E:.*]] = tile.exp %sum
// CHECK-NEXT:     tile.copy_out %[[E]], %e[%[[AT]], 0] valid [%[[H]], 64]
// CHECK-NEXT:   } {subgraph = 0 : i64}
// CHECK:      func.return %e

// -----

// A line longer than the tile is folded into a carried tile.
func.func @long_rows(%x: tensor<4x200xf32>) -> tensor<4x1xf32> {
  %max = tile.rowmax_single %x {axis = -1} : (tensor<4x200xf32>) -> tensor<4x1xf32>
  func.return %max : tensor<4x1xf32>
}
// CHECK-LABEL: func.func @long_rows
// CHECK:      %[[START:.*]] = tile.vec_dup {scalar = 0xfff0000000000000 : f64
// CHECK-NEXT: %[[ALL:.*]] = scf.for %i = %c0 to %c200 step %c64 iter_args(%[[SO_FAR:.*]] = %[[START]])
// CHECK:        %[[PART:.*]] = tile.rowmax_single
// CHECK-NEXT:   %[[NEXT:.*]] = tile.pairmax %[[SO_FAR]], %[[PART]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
// CHECK:      tile.copy_out %[[ALL]], %max[0, 0]

// -----

// Down the columns a tile takes the line form of the opcode. A view only moves the load.
func.func @columns(%x: tensor<9x64xf32>) -> tensor<1x64xf32> {
  %part = tile.view %x[5, 0] : (tensor<9x64xf32>) -> tensor<3x64xf32>
  %sum = tile.rowsum_single %part {axis = 0} : (tensor<3x64xf32>) -> tensor<1x64xf32>
  func.return %sum : tensor<1x64xf32>
}
// CHECK-LABEL: func.func @columns
// CHECK:      tile.copy_in %x[5, 0] {{.*}} -> tensor<3x64xf32, #tile.space<ub>>
// CHECK-NEXT: tile.rowsumline

// -----

// A matmul goes through l1 and l0 in a K loop, and the move into l0 transposes.
func.func @batched(%a: tensor<2x32x512xf16>, %b: tensor<2x32x512xf16>) -> tensor<2x32x32xf32> {
  %c = tile.a_mul_bt %a, %b : (tensor<2x32x512xf16>, tensor<2x32x512xf16>) -> tensor<2x32x32xf32>
  func.return %c : tensor<2x32x32xf32>
}
// CHECK-LABEL: func.func @batched
// CHECK:      scf.for %first = %c0 to %c2 step %c1 {
// CHECK-NEXT:   tile.l0c_alloc
// CHECK-NEXT:   scf.for %k = %c0 to %c512 step %c256 iter_args
// CHECK-NEXT:     tile.copy_in %a[%first, 0, %k] : {{.*}} -> tensor<32x256xf16, #tile.space<l1>>
// CHECK-NEXT:     tile.copy_in %b[%first, 0, %k] : {{.*}} -> tensor<32x256xf16, #tile.space<l1>>
// CHECK-NEXT:     scf.for %k0 = %c0 to %c256 step %c128 iter_args
// CHECK:            tile.l1_to_l0a %{{.*}}[0, %k0] {{.*}} -> tensor<32x128xf16, #tile.space<l0a>>
// CHECK-NEXT:       tile.l1_to_l0_bt %{{.*}}[0, %k0] {{.*}} -> tensor<128x32xf16, #tile.space<l0b>>
// CHECK:            tile.a_mul_b
// CHECK:            } else {
// CHECK-NEXT:       tile.a_mulacc_b
// CHECK:        tile.copy_out %{{.*}}, %c[%first, 0, 0]

// -----

// A reshape names the same memory, and what nothing uses is dropped.
func.func @free(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %unused = tile.exp %x : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %flat = tile.reshape %x : (tensor<4x6xf32>) -> tensor<24xf32>
  func.return %flat : tensor<24xf32>
}
// CHECK-LABEL: func.func @free
// CHECK-NEXT: %flat = tile.reshape %x : (memref<4x6xf32>) -> memref<24xf32>
// CHECK-NEXT: func.return %flat
