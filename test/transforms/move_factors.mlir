// RUN: tile-opt %s --split-input-file -p fold-into-matmuls,fold-into-matmuls --validate-passes | filecheck %s

!h = tensor<8x16xf16>
!f = tensor<8x16xf32>
func.func @both_scaled(%q: !h, %k: !h) -> tensor<8x8xf32> {
  %wide_q = tile.cast %q : (!h) -> !f
  %wide_k = tile.cast %k : (!h) -> !f
  %a = tile.muls %wide_q {scalar = 0.3} : (!f) -> !f
  %b = tile.divs %wide_k {scalar = 3.0} : (!f) -> !f
  %y = tile.a_mul_bt %a, %b : (!f, !f) -> tensor<8x8xf32>
  func.return %y : tensor<8x8xf32>
}
// CHECK-LABEL: func.func @both_scaled
// CHECK-NEXT: tile.a_mul_bt %q, %k
// CHECK-NEXT: tile.divs
// CHECK-NEXT: %y = tile.muls

func.func @reversed(%q: !h, %k: !h) -> tensor<8x8xf32> {
  %wide_q = tile.cast %q : (!h) -> !f
  %wide_k = tile.cast %k : (!h) -> !f
  %b = tile.divs %wide_k {scalar = 3.0, reverse} : (!f) -> !f
  %y = tile.a_mul_bt %wide_q, %b : (!f, !f) -> tensor<8x8xf32>
  func.return %y : tensor<8x8xf32>
}
// CHECK-LABEL: func.func @reversed
// CHECK: %y = tile.a_mul_bt %wide_q, %b

func.func @weights(%x: tensor<2x16xf16>, %w: tensor<8x16xi8>, %s: tensor<8x1xf16>) -> tensor<2x8xf16> {
  %half = tile.cast %w : (tensor<8x16xi8>) -> !h
  %scaled = tile.mul %s, %half : (tensor<8x1xf16>, !h) -> !h
  %y = tile.a_mul_bt %x, %scaled : (tensor<2x16xf16>, !h) -> tensor<2x8xf16>
  func.return %y : tensor<2x8xf16>
}
// CHECK-LABEL: func.func @weights
// CHECK:      tile.a_mul_bt %x, %half : {{.*}} -> tensor<2x8xf32>
// CHECK:      tile.mul {{.*}} : (tensor<2x8xf32>, tensor<1x8xf32>)
// CHECK-NEXT: %y = tile.cast
