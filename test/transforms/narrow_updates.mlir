// RUN: tile-opt %s --split-input-file -p narrow-updates,narrow-updates --validate-passes | filecheck %s

// CHECK-LABEL: @row_of_a_layer
// CHECK-NOT:   tile.view
// CHECK:       tile.assemble_ssa %{{.*}}, %x[2, 7, 0]
// CHECK-NOT:   tile.assemble_ssa
!x = tensor<4x16x8xf32>
!layer = tensor<1x16x8xf32>
!flat = tensor<16x8xf32>
func.func @row_of_a_layer(%x: !x, %new: tensor<1x8xf32>) -> !x {
  %v = tile.view %x[2, 0, 0] : (!x) -> !layer
  %f = tile.reshape %v : (!layer) -> !flat
  %u = tile.assemble_ssa %new, %f[7, 0] : (tensor<1x8xf32>, !flat) -> !flat
  %b = tile.reshape %u : (!flat) -> !layer
  %y = tile.assemble_ssa %b, %x[2, 0, 0] : (!layer, !x) -> !x
  func.return %y : !x
}

// -----

// CHECK-LABEL: @indexed_in_a_transpose
// CHECK:       tile.permute %new
// CHECK-NEXT:  tile.index_put %x, {{.*}}axes = array<i64: 1>
// CHECK-NEXT:  func.return
!x = tensor<4x16x8xf32>
!t = tensor<16x4x8xf32>
func.func @indexed_in_a_transpose(%x: !x, %new: tensor<2x4x8xf32>) -> !x {
  %i = tile.range {start = 3, step = 5} : () -> tensor<2xi32>
  %t = tile.permute %x {perm = [1, 0, 2]} : (!x) -> !t
  %u = tile.index_put %t, %new, %i : (!t, tensor<2x4x8xf32>, tensor<2xi32>) -> !t
  %y = tile.permute %u {perm = [1, 0, 2]} : (!t) -> !x
  func.return %y : !x
}

// -----

// The end of the view is what checks the indices.
// CHECK-LABEL: @indexed_axis_is_cut
// CHECK:       tile.view
// CHECK-NEXT:  tile.index_put
// CHECK-NEXT:  tile.assemble_ssa
!x = tensor<16x8xf32>
!v = tensor<10x8xf32>
func.func @indexed_axis_is_cut(%x: !x, %new: tensor<2x8xf32>) -> !x {
  %i = tile.range {start = 3, step = 5} : () -> tensor<2xi32>
  %v = tile.view %x[2, 0] : (!x) -> !v
  %u = tile.index_put %v, %new, %i : (!v, tensor<2x8xf32>, tensor<2xi32>) -> !v
  %y = tile.assemble_ssa %u, %x[2, 0] : (!v, !x) -> !x
  func.return %y : !x
}

// -----

// CHECK-LABEL:   @put_back_elsewhere
// CHECK-COUNT-2: tile.assemble_ssa
!x = tensor<16x8xf32>
!v = tensor<10x8xf32>
func.func @put_back_elsewhere(%x: !x, %new: tensor<2x8xf32>) -> !x {
  %v = tile.view %x[2, 0] : (!x) -> !v
  %u = tile.assemble_ssa %new, %v[1, 0] : (tensor<2x8xf32>, !v) -> !v
  %y = tile.assemble_ssa %u, %x[3, 0] : (!v, !x) -> !x
  func.return %y : !x
}
