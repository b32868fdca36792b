// RUN: tile-opt %s --split-input-file --fuse-kernels | tile-opt --split-input-file --schedule-kernels > %t
// RUN: filecheck %s < %t
// RUN: tile-opt %t --split-input-file --schedule-kernels | filecheck %s

// The sizes follow the cost model, so only the kind of each schedule is checked.

// Tasks take blocks of rows.
!x = tensor<4096x512xf32>
func.func @vector(%x: !x) -> !x {
  %e = tile.exp %x : (!x) -> !x
  func.return %e : !x
}
// CHECK-LABEL: func.func @vector
// CHECK-NEXT: tile.kernel {schedule = #tile.schedule<loops [{{.*}}i0 = 4096 block {{[0-9]+}} tile

// -----

// A row is longer than ub, and there are enough rows for all cores.
func.func @tiled_reduction(%x: tensor<96x200000xf32>) -> tensor<96x1xf32> {
  %sum = tile.rowsum_single %x {axis = 1} : (tensor<96x200000xf32>) -> tensor<96x1xf32>
  func.return %sum : tensor<96x1xf32>
}
// CHECK-LABEL: func.func @tiled_reduction
// CHECK-NEXT: loops [i0 = 96 block {{[0-9]+}} tile {{[0-9]+}}, r0 = 200000 tile {{[0-9]+}}]>

// -----

// With few rows, the tasks share each.
func.func @split_reduction(%x: tensor<2x2000000xf32>) -> tensor<2x1xf32> {
  %sum = tile.rowsum_single %x {axis = 1} : (tensor<2x2000000xf32>) -> tensor<2x1xf32>
  func.return %sum : tensor<2x1xf32>
}
// CHECK-LABEL: func.func @split_reduction
// CHECK-NEXT: r0 = 2000000 block

// -----

!a = tensor<32x16384xf16>
func.func @split_k(%a: !a, %b: !a) -> tensor<32x32xf32> {
  %c = tile.a_mul_bt %a, %b : (!a, !a) -> tensor<32x32xf32>
  func.return %c : tensor<32x32xf32>
}
// CHECK-LABEL: func.func @split_k
// CHECK-NEXT: k = 16384 block {{[0-9]+}} tile {{[0-9]+}} step {{[0-9]+}}], operands [

// -----

!c = tensor<4096x4096xf16>
func.func @resident(%a: tensor<4096x512xf16>, %b: tensor<512x4096xf16>) -> !c {
  %c = tile.a_mul_b %a, %b : (tensor<4096x512xf16>, tensor<512x4096xf16>) -> !c
  func.return %c : !c
}
// CHECK-LABEL: func.func @resident
// CHECK-NEXT: operands [{{.*}}resident

// -----

!x = tensor<16384x128xf16>
module attributes {tile.arch = 3510} {
  func.func @mixed(%x: !x, %w: tensor<128x128xf16>) -> !x {
    %y = tile.kernel -> !x {
      %a = tile.abs %x : (!x) -> !x
      %p = tile.a_mul_b %a, %w : (!x, tensor<128x128xf16>) -> !x
      tile.yield %p : (!x) -> ()
    }
    func.return %y : !x
  }
}
// CHECK-LABEL: func.func @mixed
// CHECK-NEXT: operands [computed, streamed]>

// -----

// A schedule that is given stays, however poor.
!x = tensor<100x64xf32>
func.func @given(%x: !x) -> !x {
  %y = tile.kernel {schedule = #tile.schedule<loops [i1 = 64 tile 5, i0 = 100 block 70 tile 3]>} -> !x {
    %e = tile.exp %x : (!x) -> !x
    tile.yield %e : (!x) -> ()
  }
  func.return %y : !x
}
// CHECK-LABEL: func.func @given
// CHECK-NEXT: #tile.schedule<loops [i1 = 64 tile 5, i0 = 100 block 70 tile 3]>
