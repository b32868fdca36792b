// RUN: tile-opt %s --arch 3510 --split-input-file -p fold-into-matmuls,fold-into-matmuls --validate-passes | filecheck %s

!s = tensor<2x3x24xf32>
!c = tensor<2x3x1xf32>
!v = tensor<24x8xf16>
func.func @softmax(%s: !s, %v: !v) -> tensor<6x8xf16> {
  %top = tile.rowmax_single %s : (!s) -> !c
  %d = tile.sub %s, %top : (!s, !c) -> !s
  %e = tile.exp %d : (!s) -> !s
  %sum = tile.rowsum_single %e : (!s) -> !c
  %p = tile.div %e, %sum : (!s, !c) -> !s
  %h = tile.cast %p : (!s) -> tensor<2x3x24xf16>
  %rows = tile.reshape %h : (tensor<2x3x24xf16>) -> tensor<6x24xf16>
  %y = tile.a_mul_b %rows, %v : (tensor<6x24xf16>, !v) -> tensor<6x8xf16>
  func.return %y : tensor<6x8xf16>
}
// CHECK-LABEL: func.func @softmax
// CHECK:      %[[SUM:.*]] = tile.reshape %sum : {{.*}} -> tensor<6x1xf32>
// CHECK-NEXT: %h = tile.cast %e
// CHECK-NEXT: %rows = tile.reshape %h
// CHECK-NEXT: %[[WIDE:.*]] = tile.a_mul_b %rows, %v : {{.*}} -> tensor<6x8xf32>
// CHECK-NEXT: %[[SCALED:.*]] = tile.div %[[WIDE]], %[[SUM]]
// CHECK-NEXT: %y = tile.cast %[[SCALED]]

func.func @filled_rows(%s: !s, %v: tensor<24x8xf32>) -> tensor<2x3x8xf32> {
  %top = tile.rowexpmax %s : (!s) -> !s
  %d = tile.sub %s, %top : (!s, !s) -> !s
  %e = tile.exp %d : (!s) -> !s
  %sum = tile.rowexpsum %e : (!s) -> !s
  %p = tile.div %e, %sum : (!s, !s) -> !s
  %y = tile.a_mul_b %p, %v : (!s, tensor<24x8xf32>) -> tensor<2x3x8xf32>
  func.return %y : tensor<2x3x8xf32>
}
// CHECK-LABEL: func.func @filled_rows
// CHECK:      tile.rowsum_single %e
// CHECK-NEXT: tile.a_mul_b %e, %v
// CHECK-NEXT: %y = tile.div

// Without the maximum, the terms may overflow f16.
func.func @unbounded(%s: !s, %top: !c, %v: !v) -> tensor<2x3x8xf32> {
  %d = tile.sub %s, %top : (!s, !c) -> !s
  %e = tile.exp %d : (!s) -> !s
  %sum = tile.rowsum_single %e : (!s) -> !c
  %p = tile.div %e, %sum : (!s, !c) -> !s
  %h = tile.cast %p : (!s) -> tensor<2x3x24xf16>
  %y = tile.a_mul_b %h, %v : (tensor<2x3x24xf16>, !v) -> tensor<2x3x8xf32>
  func.return %y : tensor<2x3x8xf32>
}
// CHECK-LABEL: func.func @unbounded
// CHECK: %h = tile.cast %p

// The softmax runs across K.
func.func @other_axis(%s: !s, %v: tensor<24x8xf32>) -> tensor<2x3x8xf32> {
  %top = tile.rowmaxline %s {axis = 1} : (!s) -> tensor<2x1x24xf32>
  %d = tile.sub %s, %top : (!s, tensor<2x1x24xf32>) -> !s
  %e = tile.exp %d : (!s) -> !s
  %sum = tile.rowsumline %e {axis = 1} : (!s) -> tensor<2x1x24xf32>
  %p = tile.div %e, %sum : (!s, tensor<2x1x24xf32>) -> !s
  %y = tile.a_mul_b %p, %v : (!s, tensor<24x8xf32>) -> tensor<2x3x8xf32>
  func.return %y : tensor<2x3x8xf32>
}
// CHECK-LABEL: func.func @other_axis
// CHECK: %y = tile.a_mul_b %p, %v

// -----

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
