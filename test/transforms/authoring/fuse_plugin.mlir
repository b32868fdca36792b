// RUN: tile-opt %s --split-input-file --load-pass-plugin %examples/fuse_plugin.py \
// RUN:   -p fuse-exp --fuse-axpy --validate-passes | filecheck %s
// RUN: tile-opt %s --split-input-file --load-pass-plugin %examples/fuse_plugin.py \
// RUN:   --fuse-and-compile --validate-passes | filecheck %s --check-prefix=NPU

!x = tensor<8x64xf32>
!column = tensor<8x1xf32>

// CHECK-LABEL: @whole_tensors
// CHECK-NEXT:    %e = tile.expandexpdif %x, %max :
// CHECK-NEXT:    %r = tile.axpy %x, %e, %factor :
// CHECK-NEXT:    func.return %r
// NPU: npu.vector expandexpdif
// NPU: npu.vector axpy
func.func @whole_tensors(%x: !x, %max: !column, %factor: f32) -> !x {
  %d = tile.sub %x, %max : (!x, !column) -> !x
  %e = tile.exp %d : (!x) -> !x
  %h = tile.muls %e, %factor : (!x, f32) -> !x
  %r = tile.add %h, %x : (!x, !x) -> !x
  func.return %r : !x
}

// The difference is needed twice, and the second one broadcasts nothing.
// CHECK-LABEL: @left_alone
// CHECK-NOT:     expandexpdif
// CHECK:         func.return
func.func @left_alone(%x: !x, %y: !x, %max: !column) -> (!x, !x, !x) {
  %d = tile.sub %x, %max : (!x, !column) -> !x
  %e = tile.exp %d : (!x) -> !x
  %whole = tile.sub %x, %y : (!x, !x) -> !x
  %f = tile.exp %whole : (!x) -> !x
  func.return %d, %e, %f : !x, !x, !x
}

// -----

!gm = memref<8x64xf32>
!ub = tensor<8x64xf32, #tile.space<ub>>

// CHECK-LABEL: @tiles
// CHECK-NOT:     tile.muls
// CHECK:         %r = tile.axpy %b, %a {{.*}}scalar = 2.5{{.*}}subgraph = 0
// CHECK-SAME:      label = "update"
// NPU: npu.vector axpy
func.func @tiles(%x: !gm, %y: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %b = tile.copy_in %y[0, 0] {subgraph = 0} : (!gm) -> !ub
  %h = tile.muls %a {scalar = 2.5, subgraph = 0} : (!ub) -> !ub
  %r = tile.add %b, %h {subgraph = 0, label = "update"} : (!ub, !ub) -> !ub
  tile.copy_out %r, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return
}
