// RUN: tile-opt %s --split-input-file -p auto-cast,auto-cast | filecheck %s
// RUN: tile-opt %s --split-input-file -p auto-cast --arch 3510 | filecheck %s --check-prefix=A5

// A chain is widened once and narrowed once. The scalar is still rounded to bf16.
!x = tensor<4x8xbf16>
func.func @chain(%a: !x) -> !x {
  %square = tile.mul %a, %a : (!x, !x) -> !x
  %scaled = tile.muls %square {scalar = 0.1} : (!x) -> !x
  %e = tile.ln %scaled : (!x) -> !x
  func.return %e : !x
}
// CHECK-LABEL: func.func @chain
// CHECK-NEXT: %[[A:.*]] = tile.cast %a : (tensor<4x8xbf16>) -> tensor<4x8xf32>
// CHECK-NEXT: %square = tile.mul %[[A]], %[[A]] : {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT: %scaled = tile.muls %square {scalar = 0.100097656 : f32}
// CHECK-NEXT: %[[E:.*]] = tile.ln %scaled : (tensor<4x8xf32>)
// CHECK-NEXT: tile.cast %[[E]] {mode = "rint"} : (tensor<4x8xf32>) -> tensor<4x8xbf16>
// CHECK-NEXT: func.return

// 3510 has a bf16 logarithm.
// A5-LABEL: func.func @chain
// A5: tile.ln %{{.*}} : (tensor<4x8xbf16>)

// -----

// An argmax sees the rounded values, for rounding can make a tie.
!x = tensor<4x8xbf16>
func.func @jump(%a: !x) -> tensor<4x1xi32> {
  %sum = tile.add %a, %a : (!x, !x) -> !x
  %i = tile.rowargmax_single %sum : (!x) -> tensor<4x1xi32>
  func.return %i : tensor<4x1xi32>
}
// CHECK-LABEL: func.func @jump
// CHECK:      tile.add
// CHECK-NEXT: tile.cast {{.*}} -> tensor<4x8xbf16>
// CHECK-NEXT: tile.cast {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT: tile.rowargmax_single

// -----

// Each earlier rounding can decide an integer too.
!x = tensor<4x8xbf16>
func.func @quantise(%a: !x) -> tensor<4x8xi32> {
  %square = tile.mul %a, %a : (!x, !x) -> !x
  %sum = tile.add %square, %square : (!x, !x) -> !x
  %n = tile.cast %sum : (!x) -> tensor<4x8xi32>
  func.return %n : tensor<4x8xi32>
}
// CHECK-LABEL: func.func @quantise
// CHECK:      tile.mul
// CHECK-NEXT: tile.cast {{.*}} -> tensor<4x8xbf16>
// CHECK-NEXT: tile.cast {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT: tile.add

// -----

// The chip has exp in f16, and tiles that the user has placed are left alone.
!x = tensor<4x8xf16>
!ub = tensor<4x16xf16, #tile.space<ub>>
func.func @untouched(%a: !x, %t: !ub) -> (!x, !ub) {
  %e = tile.exp %a : (!x) -> !x
  %sum = tile.add %t, %t : (!ub, !ub) -> !ub
  func.return %e, %sum : !x, !ub
}
// CHECK-LABEL: func.func @untouched
// CHECK-NOT: tile.cast

// -----

// A value stays wide on its way through a view.
func.func @view(%a: tensor<4x8xbf16>) -> tensor<2x8xbf16> {
  %e = tile.exp %a : (tensor<4x8xbf16>) -> tensor<4x8xbf16>
  %v = tile.view %e[1, 0] : (tensor<4x8xbf16>) -> tensor<2x8xbf16>
  %r = tile.sqrt %v : (tensor<2x8xbf16>) -> tensor<2x8xbf16>
  func.return %r : tensor<2x8xbf16>
}
// CHECK-LABEL: func.func @view
// CHECK-NEXT: tile.cast %a
// CHECK-NEXT: %e = tile.exp
// CHECK-NEXT: %v = tile.view %e[1, 0] : (tensor<4x8xf32>) -> tensor<2x8xf32>
// CHECK-NEXT: tile.sqrt %v
// CHECK-NEXT: tile.cast
// CHECK-NEXT: func.return
