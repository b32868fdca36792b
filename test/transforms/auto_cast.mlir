// RUN: tile-opt %s --split-input-file -p auto-cast,auto-cast | filecheck %s
// RUN: tile-opt %s --split-input-file -p auto-cast --arch 3510 | filecheck %s --check-prefix=A5
// RUN: tile-opt %s --split-input-file -p 'auto-cast{excess-precision=true}' | filecheck %s --check-prefix=EXCESS

// Each result is rounded to bf16, and so is the scalar.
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
// CHECK-NEXT: %[[NARROW:.*]] = tile.cast %square {mode = "rint"} : {{.*}} -> tensor<4x8xbf16>
// CHECK-NEXT: %[[WIDE:.*]] = tile.cast %[[NARROW]] : {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT: %scaled = tile.muls %[[WIDE]] {scalar = 0.100097656 : f32}

// 3510 has a bf16 logarithm.
// A5-LABEL: func.func @chain
// A5: tile.ln %{{.*}} : (tensor<4x8xbf16>)

// With excess precision the chain is widened once and narrowed once.
// EXCESS-LABEL: func.func @chain
// EXCESS-NEXT: %[[A:.*]] = tile.cast %a : (tensor<4x8xbf16>) -> tensor<4x8xf32>
// EXCESS-NEXT: %square = tile.mul %[[A]], %[[A]] : {{.*}} -> tensor<4x8xf32>
// EXCESS-NEXT: %scaled = tile.muls %square {scalar = 0.100097656 : f32}
// EXCESS-NEXT: %[[E:.*]] = tile.ln %scaled : (tensor<4x8xf32>)
// EXCESS-NEXT: tile.cast %[[E]] {mode = "rint"} : (tensor<4x8xf32>) -> tensor<4x8xbf16>
// EXCESS-NEXT: func.return

// -----

// The chip has f16 arithmetic, so only excess precision widens it.
!x = tensor<4x8xf16>
func.func @native(%a: !x) -> !x {
  %square = tile.mul %a, %a : (!x, !x) -> !x
  %r = tile.subs %square {scalar = 1.0} : (!x) -> !x
  func.return %r : !x
}
// CHECK-LABEL: func.func @native
// CHECK-NOT: tile.cast

// EXCESS-LABEL: func.func @native
// EXCESS: tile.subs %square {{.*}} -> tensor<4x8xf32>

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

// What needs no rounding stays wide, also on its way through a view.
func.func @view(%a: tensor<4x8xbf16>) -> tensor<2x8xbf16> {
  %e = tile.abs %a : (tensor<4x8xbf16>) -> tensor<4x8xbf16>
  %v = tile.view %e[1, 0] : (tensor<4x8xbf16>) -> tensor<2x8xbf16>
  %r = tile.sqrt %v : (tensor<2x8xbf16>) -> tensor<2x8xbf16>
  func.return %r : tensor<2x8xbf16>
}
// CHECK-LABEL: func.func @view
// CHECK-NEXT: tile.cast %a
// CHECK-NEXT: %e = tile.abs
// CHECK-NEXT: %v = tile.view %e[1, 0] : (tensor<4x8xf32>) -> tensor<2x8xf32>
// CHECK-NEXT: tile.sqrt %v
// CHECK-NEXT: tile.cast
// CHECK-NEXT: func.return
