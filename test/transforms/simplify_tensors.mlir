// RUN: tile-opt %s --split-input-file -p simplify-tensors,simplify-tensors --validate-passes | filecheck %s

!s = tensor<4x8xf32>
!row = tensor<1x8xf32>
func.func @masks(%s: !s, %given: tensor<1x8xi1>) -> (tensor<4x1xf32>, !s, tensor<4x1xf32>) {
  %at = tile.range {start = 0, step = 1} : () -> tensor<8xf32>
  %seen = tile.cmps %at {predicate = "lt", scalar = 5.0} : (tensor<8xf32>) -> tensor<8xi1>
  %line = tile.where_ss %seen {true_value = 0.0, false_value = 0xFF800000 : f32} : (tensor<8xi1>) -> tensor<8xf32>
  %bias = tile.reshape %line : (tensor<8xf32>) -> !row
  %masked = tile.add %s, %bias : (!s, !row) -> !s
  %top = tile.rowmax_single %masked : (!s) -> tensor<4x1xf32>
  %returned = tile.add %s, %bias : (!s, !row) -> !s
  %data = tile.where_ss %given {true_value = 0.0, false_value = 0xFF800000 : f32} : (tensor<1x8xi1>) -> !row
  %by_data = tile.add %s, %data : (!s, !row) -> !s
  %other = tile.rowmax_single %by_data : (!s) -> tensor<4x1xf32>
  func.return %top, %returned, %other : tensor<4x1xf32>, !s, tensor<4x1xf32>
}
// CHECK-LABEL: func.func @masks
// CHECK:      %[[SEEN:.*]] = tile.reshape %seen
// CHECK-NEXT: %masked = tile.where_ts %[[SEEN]], %s
// CHECK:      %returned = tile.add
// CHECK:      %by_data = tile.add

// -----

!bytes = tensor<4x8x1xi8>
!half = tensor<4x8x1xf16>
func.func @signed_nibbles(%packed: !bytes) -> tensor<4x8x2xf16> {
  %bits = tile.bitwiseands %packed {scalar = 15} : (!bytes) -> !bytes
  %flipped = tile.bitwisexors %bits {scalar = 8} : (!bytes) -> !bytes
  %biased = tile.cast %flipped : (!bytes) -> !half
  %low = tile.subs %biased {scalar = 8.0} : (!half) -> !half
  %all = tile.cast %packed : (!bytes) -> !half
  %shifted = tile.divs %all {scalar = 16.0} : (!half) -> !half
  %high = tile.floor %shifted : (!half) -> !half
  %y = tile.concat %low, %high {axis = 2} : (!half, !half) -> tensor<4x8x2xf16>
  func.return %y : tensor<4x8x2xf16>
}
// CHECK-LABEL: func.func @signed_nibbles
// CHECK-NEXT: %[[NIBBLES:.*]] = tile.view_type %packed : {{.*}} -> tensor<4x8x2xi4>
// CHECK-NEXT: %y = tile.cast %[[NIBBLES]]
// CHECK-NEXT: func.return %y

// -----

!s = tensor<8x8xf32>
!m = tensor<8x8xi1>
func.func @window(%s: !s) -> tensor<8x1xf32> {
  %at = tile.range {start = 0, step = 1} : () -> tensor<8xi32>
  %rows = tile.reshape %at : (tensor<8xi32>) -> tensor<8x1xi32>
  %columns = tile.reshape %at : (tensor<8xi32>) -> tensor<1x8xi32>
  %back = tile.sub %rows, %columns : (tensor<8x1xi32>, tensor<1x8xi32>) -> tensor<8x8xi32>
  %wide = tile.cast %back : (tensor<8x8xi32>) -> !s
  %past = tile.cmps %wide {predicate = "ge", scalar = 0.0} : (!s) -> !m
  %near = tile.cmps %wide {predicate = "lt", scalar = 3.0} : (!s) -> !m
  %seen = tile.logicaland %past, %near : (!m, !m) -> !m
  %masked = tile.where_ts %seen, %s {scalar = 0xFF800000 : f32} : (!m, !s) -> !s
  %top = tile.rowmax_single %masked : (!s) -> tensor<8x1xf32>
  func.return %top : tensor<8x1xf32>
}
// CHECK-LABEL: func.func @window
// CHECK-NOT:  tile.sub
// CHECK:      %past = tile.cmp {{.*}}"ge"
// CHECK:      %near = tile.cmp {{.*}}"lt"
// CHECK-NEXT: %[[HALF:.*]] = tile.where_ts %past, %s
// CHECK-NEXT: %masked = tile.where_ts %near, %[[HALF]]
