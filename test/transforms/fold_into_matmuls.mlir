// RUN: tile-opt %s --split-input-file -p fold-into-matmuls,fold-into-matmuls --validate-passes | filecheck %s

// A linear layer as array code writes it: widened operands, transposed weights, a bias of rank 1.
func.func @linear(%x: tensor<6x16xf16>, %w: tensor<8x16xf16>, %b: tensor<8xf16>) -> tensor<2x3x8xf16> {
  %wide_x = tile.cast %x : (tensor<6x16xf16>) -> tensor<6x16xf32>
  %t = tile.transpose_vnchwconv %w : (tensor<8x16xf16>) -> tensor<16x8xf16>
  %wide_w = tile.cast %t : (tensor<16x8xf16>) -> tensor<16x8xf32>
  %p = tile.a_mul_b %wide_x, %wide_w : (tensor<6x16xf32>, tensor<16x8xf32>) -> tensor<6x8xf32>
  %split = tile.reshape %p : (tensor<6x8xf32>) -> tensor<2x3x8xf32>
  %wide_b = tile.cast %b : (tensor<8xf16>) -> tensor<8xf32>
  %row = tile.reshape %wide_b : (tensor<8xf32>) -> tensor<1x1x8xf32>
  %s = tile.add %row, %split : (tensor<1x1x8xf32>, tensor<2x3x8xf32>) -> tensor<2x3x8xf32>
  %narrow = tile.cast %s : (tensor<2x3x8xf32>) -> tensor<2x3x8xf16>
  %y = tile.relu %narrow : (tensor<2x3x8xf16>) -> tensor<2x3x8xf16>
  func.return %y : tensor<2x3x8xf16>
}
// CHECK-LABEL: func.func @linear
// CHECK-NEXT: %[[ROW:.*]] = tile.reshape %b : (tensor<8xf16>) -> tensor<1x8xf16>
// CHECK-NEXT: %p = tile.a_mul_bt %x, %w, %[[ROW]] {relu = true} : {{.*}} -> tensor<6x8xf16>
// CHECK-NEXT: %y = tile.reshape %p : (tensor<6x8xf16>) -> tensor<2x3x8xf16>
// CHECK-NEXT: func.return %y

// -----

!a = tensor<4x32xi8>
!b = tensor<32x8xi8>
!real = tensor<4x8xf32>
func.func @quantise(%a: !a, %b: !b) -> tensor<4x8xi8> {
  %p = tile.a_mul_b %a, %b : (!a, !b) -> tensor<4x8xi32>
  %real = tile.cast %p : (tensor<4x8xi32>) -> !real
  %scaled = tile.muls %real {scalar = 12.5} : (!real) -> !real
  %whole = tile.round %scaled : (!real) -> !real
  %low = tile.maxs %whole {scalar = -128.0} : (!real) -> !real
  %high = tile.mins %low {scalar = 127.0} : (!real) -> !real
  %half = tile.cast %high : (!real) -> tensor<4x8xf16>
  %y = tile.cast %half : (tensor<4x8xf16>) -> tensor<4x8xi8>
  func.return %y : tensor<4x8xi8>
}
// CHECK-LABEL: func.func @quantise
// CHECK-NEXT: %y = tile.a_mul_b %a, %b {scale = 1.250000e+01 : f64} : {{.*}} -> tensor<4x8xi8>
// CHECK-NEXT: func.return %y

// The fixpipe keeps 11 bits of a scale, so 0.1 stays with the vector unit.
func.func @inexact_scale(%a: !a, %b: !b) -> tensor<4x8xf16> {
  %p = tile.a_mul_b %a, %b : (!a, !b) -> tensor<4x8xi32>
  %real = tile.cast %p : (tensor<4x8xi32>) -> !real
  %scaled = tile.muls %real {scalar = 0.1} : (!real) -> !real
  %y = tile.cast %scaled : (!real) -> tensor<4x8xf16>
  func.return %y : tensor<4x8xf16>
}
// CHECK-LABEL: func.func @inexact_scale
// CHECK-NEXT: tile.a_mul_b %a, %b : {{.*}} -> tensor<4x8xi32>
// CHECK-NEXT: tile.cast
// CHECK-NEXT: tile.muls

// Rounding to f16 and then to i8 is not the same as rounding once.
func.func @rounds_twice(%a: !a, %b: !b) -> tensor<4x8xi8> {
  %p = tile.a_mul_b %a, %b : (!a, !b) -> tensor<4x8xi32>
  %real = tile.cast %p : (tensor<4x8xi32>) -> !real
  %scaled = tile.divs %real {scalar = 64.0} : (!real) -> !real
  %half = tile.cast %scaled : (!real) -> tensor<4x8xf16>
  %y = tile.cast %half {mode = "rint", saturate} : (tensor<4x8xf16>) -> tensor<4x8xi8>
  func.return %y : tensor<4x8xi8>
}
// CHECK-LABEL: func.func @rounds_twice
// CHECK-NEXT: %half = tile.a_mul_b %a, %b {scale = 1.562500e-02 : f64}
// CHECK-NEXT: %y = tile.cast %half

// -----

!h = tensor<8x8xf16>
!f = tensor<8x8xf32>
func.func @kept(%a: !h, %b: !h, %row: tensor<1x8xf32>, %half_row: tensor<1x8xf16>, %column: tensor<8x1xf32>) -> (!h, !f, !f, !h, !f, !f) {
  %rounded = tile.a_mul_b %a, %b : (!h, !h) -> !h
  %after_rounding = tile.add %rounded, %half_row : (!h, tensor<1x8xf16>) -> !h
  %p = tile.a_mul_b %a, %b : (!h, !h) -> !f
  %relu = tile.relu %p : (!f) -> !f
  %after_relu = tile.add %relu, %row : (!f, tensor<1x8xf32>) -> !f
  %q = tile.a_mul_b %a, %b : (!h, !h) -> !f
  %by_rows = tile.add %q, %column : (!f, tensor<8x1xf32>) -> !f
  %r = tile.a_mul_b %a, %b : (!h, !h) -> !f
  %floor = tile.cast %r {mode = "floor"} : (!f) -> !h
  %twice = tile.a_mul_b %a, %b : (!h, !h) -> !f
  %one_use = tile.relu %twice : (!f) -> !f
  func.return %after_rounding, %after_relu, %by_rows, %floor, %twice, %one_use : !h, !f, !f, !h, !f, !f
}
// CHECK-LABEL: func.func @kept
// CHECK:      %after_rounding = tile.add %rounded
// CHECK-NEXT: %relu = tile.a_mul_b %a, %b {relu = true}
// CHECK-NEXT: %after_relu = tile.add %relu
// CHECK:      %by_rows = tile.add %q
// CHECK:      %floor = tile.cast %r
// CHECK:      %one_use = tile.relu %twice

func.func @transposed_result(%a: tensor<4x8xf16>, %b: !h) -> tensor<8x4xf32> {
  %p = tile.a_mul_bt %a, %b : (tensor<4x8xf16>, !h) -> tensor<4x8xf32>
  %y = tile.permute_element %p {perm = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}
// CHECK-LABEL: func.func @transposed_result
// CHECK-NEXT: %y = tile.a_mul_bt %b, %a

// What a load gives is a tile, and is left as it was written.
func.func @tiles(%gm: memref<8x8xf16>) -> !f {
  %t = tile.copy_in %gm[0, 0] : (memref<8x8xf16>) -> !h
  %p = tile.a_mul_b %t, %t : (!h, !h) -> !f
  %y = tile.relu %p : (!f) -> !f
  func.return %y : !f
}
// CHECK-LABEL: func.func @tiles
// CHECK: %y = tile.relu %p

// -----

!x = tensor<1x4x5x5xf16>
!w = tensor<3x4x3x3xf16>
!y = tensor<1x3x3x3xf32>
func.func @convolution(%x: !x, %w: !w, %bias: tensor<1x3x1x1xf32>) -> tensor<1x3x3x3xf16> {
  %p = tile.conv2d %x, %w : (!x, !w) -> !y
  %s = tile.add %p, %bias : (!y, tensor<1x3x1x1xf32>) -> !y
  %r = tile.relu %s : (!y) -> !y
  %y = tile.cast %r : (!y) -> tensor<1x3x3x3xf16>
  func.return %y : tensor<1x3x3x3xf16>
}
// CHECK-LABEL: func.func @convolution
// CHECK-NEXT: %[[ROW:.*]] = tile.reshape %bias
// CHECK-NEXT: %y = tile.conv2d %x, %w, %[[ROW]] {relu = true}
// CHECK-NEXT: func.return %y

// -----

// The second matmul reaches back, through a cast and a reshape, to what the first fold replaced.
!h = tensor<8x8xf16>
!f = tensor<8x8xf32>
func.func @two_layers(%x: !h, %w: !h, %r: tensor<8x1xf16>) -> !f {
  %p = tile.a_mul_b %x, %w : (!h, !h) -> !f
  %hidden = tile.cast %p : (!f) -> !h
  %c = tile.a_mul_b %x, %r : (!h, tensor<8x1xf16>) -> tensor<8x1xf32>
  %column = tile.relu %c : (tensor<8x1xf32>) -> tensor<8x1xf32>
  %bias = tile.reshape %column : (tensor<8x1xf32>) -> tensor<1x8xf32>
  %wide_hidden = tile.cast %hidden : (!h) -> !f
  %wide_w = tile.cast %w : (!h) -> !f
  %q = tile.a_mul_b %wide_hidden, %wide_w : (!f, !f) -> !f
  %y = tile.add %q, %bias : (!f, tensor<1x8xf32>) -> !f
  func.return %y : !f
}
// CHECK-LABEL: func.func @two_layers
// CHECK-NEXT: %hidden = tile.a_mul_b %x, %w : {{.*}} -> tensor<8x8xf16>
// CHECK-NEXT: %[[COLUMN:.*]] = tile.a_mul_b %x, %r {relu = true}
// CHECK-NEXT: %[[ROW:.*]] = tile.reshape %[[COLUMN]]
// CHECK-NEXT: %y = tile.a_mul_b %hidden, %w, %[[ROW]]
// CHECK-NEXT: func.return %y

// -----

func.func @layouts(%x: tensor<2x3x4xf32>, %c: tensor<1x1x4xf32>) -> (tensor<2x3x4xf32>, tensor<4x2x3xf32>, tensor<4x6xf32>, tensor<2x3x4xf32>, tensor<4x1x1xf32>) {
  %flat = tile.reshape %x : (tensor<2x3x4xf32>) -> tensor<24xf32>
  %back = tile.reshape %flat : (tensor<24xf32>) -> tensor<2x3x4xf32>
  %once = tile.transpose_vnchwconv %x : (tensor<2x3x4xf32>) -> tensor<2x4x3xf32>
  %twice = tile.permute %once {perm = [1, 0, 2]} : (tensor<2x4x3xf32>) -> tensor<4x2x3xf32>
  %other = tile.reshape %flat : (tensor<24xf32>) -> tensor<4x6xf32>
  %rows = tile.expand %c : (tensor<1x1x4xf32>) -> tensor<1x3x4xf32>
  %all = tile.expand %rows : (tensor<1x3x4xf32>) -> tensor<2x3x4xf32>
  %column = tile.permute_element %c {perm = [2, 0, 1]} : (tensor<1x1x4xf32>) -> tensor<4x1x1xf32>
  func.return %back, %twice, %other, %all, %column : tensor<2x3x4xf32>, tensor<4x2x3xf32>, tensor<4x6xf32>, tensor<2x3x4xf32>, tensor<4x1x1xf32>
}
// CHECK-LABEL: func.func @layouts
// CHECK-NEXT: %twice = tile.permute_element %x {perm = array<i64: 2, 0, 1>}
// CHECK-NEXT: %other = tile.reshape %x
// CHECK-NEXT: %all = tile.expand %c
// CHECK-NEXT: %column = tile.reshape %c
// CHECK-NEXT: func.return %x, %twice

func.func @expanded_weights(%x: tensor<3x4x8xf16>, %w: tensor<6x8xf16>) -> tensor<3x4x6xf32> {
  %wide_x = tile.cast %x : (tensor<3x4x8xf16>) -> tensor<3x4x8xf32>
  %wide_w = tile.cast %w : (tensor<6x8xf16>) -> tensor<6x8xf32>
  %t = tile.transpose_vnchwconv %wide_w : (tensor<6x8xf32>) -> tensor<8x6xf32>
  %one = tile.reshape %t : (tensor<8x6xf32>) -> tensor<1x8x6xf32>
  %each = tile.expand %one : (tensor<1x8x6xf32>) -> tensor<3x8x6xf32>
  %y = tile.a_mul_b %wide_x, %each : (tensor<3x4x8xf32>, tensor<3x8x6xf32>) -> tensor<3x4x6xf32>
  func.return %y : tensor<3x4x6xf32>
}
// CHECK-LABEL: func.func @expanded_weights
// CHECK-NEXT: %y = tile.a_mul_bt %x, %w

// Keys that are transposed, and then repeated for each head.
func.func @repeated_keys(%q: tensor<6x4x8xf16>, %k: tensor<2x5x8xf16>) -> tensor<6x4x5xf32> {
  %t = tile.transpose_vnchwconv %k : (tensor<2x5x8xf16>) -> tensor<2x8x5xf16>
  %one = tile.reshape %t : (tensor<2x8x5xf16>) -> tensor<2x1x40xf16>
  %each = tile.expand %one : (tensor<2x1x40xf16>) -> tensor<2x3x40xf16>
  %keys = tile.reshape %each : (tensor<2x3x40xf16>) -> tensor<6x8x5xf16>
  %y = tile.a_mul_b %q, %keys : (tensor<6x4x8xf16>, tensor<6x8x5xf16>) -> tensor<6x4x5xf32>
  func.return %y : tensor<6x4x5xf32>
}
// CHECK-LABEL: func.func @repeated_keys
// CHECK-NEXT: tile.reshape %k : {{.*}} -> tensor<2x1x5x8xf16>
// CHECK-NEXT: tile.expand
// CHECK-NEXT: tile.reshape
// CHECK-NEXT: %y = tile.a_mul_bt %q

// As einsum makes it: the columns are two axes, and the batch has to move anyway.
func.func @contraction(%x: tensor<2x4x8xf16>, %w: tensor<3x2x5x8xf16>) -> tensor<2x4x15xf32> {
  %t = tile.permute_element %w {perm = [1, 3, 0, 2]} : (tensor<3x2x5x8xf16>) -> tensor<2x8x3x5xf16>
  %b = tile.reshape %t : (tensor<2x8x3x5xf16>) -> tensor<2x8x15xf16>
  %y = tile.a_mul_b %x, %b : (tensor<2x4x8xf16>, tensor<2x8x15xf16>) -> tensor<2x4x15xf32>
  func.return %y : tensor<2x4x15xf32>
}
// CHECK-LABEL: func.func @contraction
// CHECK-NEXT: tile.permute %w {perm = array<i64: 1, 0, 2, 3>}
// CHECK-NEXT: tile.reshape {{.*}} -> tensor<2x15x8xf16>
// CHECK-NEXT: %y = tile.a_mul_bt %x

// The reshape cuts across the transposed rows.
func.func @scrambled(%x: tensor<4x6xf16>, %w: tensor<6x4xf16>) -> tensor<4x4xf32> {
  %t = tile.transpose_vnchwconv %w : (tensor<6x4xf16>) -> tensor<4x6xf16>
  %b = tile.reshape %t : (tensor<4x6xf16>) -> tensor<6x4xf16>
  %y = tile.a_mul_b %x, %b : (tensor<4x6xf16>, tensor<6x4xf16>) -> tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}
// CHECK-LABEL: func.func @scrambled
// CHECK: %y = tile.a_mul_b %x, %b

// Both go on sharing one reshape of the weights.
func.func @shared(%x: tensor<2x4x8xf16>, %z: tensor<2x4x8xf16>, %k: tensor<1x2x5x8xf16>) -> (tensor<2x4x5xf32>, tensor<2x4x5xf32>) {
  %t = tile.transpose_vnchwconv %k : (tensor<1x2x5x8xf16>) -> tensor<1x2x8x5xf16>
  %b = tile.reshape %t : (tensor<1x2x8x5xf16>) -> tensor<2x8x5xf16>
  %p = tile.a_mul_b %x, %b : (tensor<2x4x8xf16>, tensor<2x8x5xf16>) -> tensor<2x4x5xf32>
  %q = tile.a_mul_b %z, %b : (tensor<2x4x8xf16>, tensor<2x8x5xf16>) -> tensor<2x4x5xf32>
  func.return %p, %q : tensor<2x4x5xf32>, tensor<2x4x5xf32>
}
// CHECK-LABEL: func.func @shared
// CHECK-NEXT: %[[KEYS:.*]] = tile.reshape %k
// CHECK-NEXT: %p = tile.a_mul_bt %x, %[[KEYS]]
// CHECK-NEXT: %q = tile.a_mul_bt %z, %[[KEYS]]
