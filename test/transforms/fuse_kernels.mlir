// RUN: tile-opt %s --split-input-file --fuse-kernels | filecheck %s
// RUN: tile-opt %s --split-input-file --fuse-kernels --fuse-kernels | filecheck %s
// RUN: tile-opt %s --split-input-file --fuse-kernels --validate-passes --verify-diagnostics --remarks

// A chain is one kernel, which uses the values around it directly.
!x = tensor<100x64xf32>
func.func @chain(%x: !x, %row: tensor<1x64xf32>) -> !x {
  %sum = tile.add %x, %row : (!x, tensor<1x64xf32>) -> !x
  // expected-remark @below {{fused 2 ops into one kernel: add, exp}}
  %e = tile.exp %sum : (!x) -> !x
  func.return %e : !x
}
// CHECK-LABEL: func.func @chain
// CHECK-NEXT: %[[Y:.*]] = tile.kernel -> (tensor<100x64xf32>) {
// CHECK-NEXT:   %[[SUM:.*]] = tile.add %x, %row
// CHECK-NEXT:   %[[E:.*]] = tile.exp %[[SUM]]
// CHECK-NEXT:   tile.yield %[[E]]
// CHECK-NEXT: }
// CHECK-NEXT: func.return %[[Y]]

// -----

// Kernels that read the same tensors become one with several results.
!x = tensor<100x64xf32>
func.func @both(%x: !x, %y: !x) -> (!x, !x) {
  %sum = tile.add %x, %y : (!x, !x) -> !x
  // expected-remark @below {{fused 2 ops into one kernel: add, sub}}
  %difference = tile.sub %x, %y : (!x, !x) -> !x
  func.return %sum, %difference : !x, !x
}
// CHECK-LABEL: func.func @both
// CHECK-NEXT: tile.kernel -> (tensor<100x64xf32>, tensor<100x64xf32>) {
// CHECK-NEXT:   tile.add
// CHECK-NEXT:   tile.sub
// CHECK-NEXT:   tile.yield

// -----

// Layout ops are fused like any other.
func.func @layouts(%x: tensor<8x96xf32>, %y: tensor<24x32xf32>) -> tensor<24x32xf32> {
  %e = tile.exp %x : (tensor<8x96xf32>) -> tensor<8x96xf32>
  %r = tile.reshape %e : (tensor<8x96xf32>) -> tensor<24x32xf32>
  // expected-remark @below {{fused 3 ops into one kernel: exp, reshape, add}}
  %sum = tile.add %r, %y : (tensor<24x32xf32>, tensor<24x32xf32>) -> tensor<24x32xf32>
  func.return %sum : tensor<24x32xf32>
}
// CHECK-LABEL: func.func @layouts
// CHECK-NEXT: tile.kernel
// CHECK-NEXT:   tile.exp
// CHECK-NEXT:   tile.reshape
// CHECK-NEXT:   tile.add

// -----

// A store ends a kernel, which then needs no result.
!x = tensor<8x64xf32>
func.func @stores(%x: !x, %out: memref<10x64xf32>) {
  %e = tile.exp %x : (!x) -> !x
  // expected-remark @below {{fused 2 ops into one kernel: exp, copy_out}}
  tile.copy_out %e, %out[2, 0] : (!x, memref<10x64xf32>) -> ()
  func.return
}
// CHECK-LABEL: func.func @stores
// CHECK-NEXT: tile.kernel -> () {
// CHECK-NEXT:   tile.exp
// CHECK-NEXT:   tile.copy_out

// -----

// What cannot be fused says why.
!x = tensor<8x64xf32>
func.func @apart(%x: !x, %at: tensor<5xi32>) -> tensor<5x64xf32> {
  // expected-remark @below {{tile.exp is not fused with its users: tile.gather reads it from global memory}}
  %e = tile.exp %x : (!x) -> !x
  // expected-remark @below {{tile.gather is not fused, and has a kernel of its own}}
  %rows = tile.gather %e, %at {axis = 0} : (!x, tensor<5xi32>) -> tensor<5x64xf32>
  func.return %rows : tensor<5x64xf32>
}
// CHECK-LABEL: func.func @apart
// CHECK-NEXT: tile.kernel
// CHECK:      }
// CHECK-NEXT: tile.gather
