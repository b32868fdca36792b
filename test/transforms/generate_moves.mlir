// RUN: tile-opt %s --split-input-file --verify-diagnostics --generate-moves | filecheck %s

!gm = memref<32x32xf16>
!l1 = tensor<32x32xf16, #tile.space<l1>>
!l0a = tensor<32x32xf16, #tile.space<l0a>>
!half = tensor<32x16xf16, #tile.space<l0b>>
!l0c = tensor<32x16xf32, #tile.space<l0c>>

// CHECK-LABEL: @on_the_cube
// CHECK-NEXT: %0 = tile.copy_in %x[0, 0] {subgraph = 3 {{.*}}l1>>
// CHECK-NEXT: %a = tile.l1_to_l0a %0 {subgraph = 3
// CHECK-NEXT: %l = tile.copy_in
// CHECK-NEXT: %b = tile.l1_to_l0b %l[0, 16] valid [32, 9] :
// CHECK-NEXT: %c = tile.a_mul_b %a, %b
// CHECK-NEXT: %1 = tile.l0c_to_l1 %c : {{.*}} -> tensor<32x16xf16, #tile.space<l1>>
// CHECK-NEXT: %again = tile.l1_to_l0b %1
// CHECK-NEXT: %2 = tile.view %x[3, 0] : {{.*}} -> tensor<1x32xf16, #tile.space<l1>>
// CHECK-NEXT: %bias = tile.l1_to_bt %2 : {{.*}} -> tensor<1x32xf32, #tile.space<bias>>
// CHECK-NEXT: func.return
func.func @on_the_cube(%x: !gm) {
  %a = tile.convert %x {subgraph = 3} : (!gm) -> !l0a
  %l = tile.copy_in %x[0, 0] : (!gm) -> !l1
  %same = tile.convert %l : (!l1) -> !l1
  %b = tile.view %same[0, 16] valid [32, 9] : (!l1) -> !half
  %c = tile.a_mul_b %a, %b : (!l0a, !half) -> !l0c
  %again = tile.convert %c : (!l0c) -> !half
  %bias = tile.view %x[3, 0] : (!gm) -> tensor<1x32xf32, #tile.space<bias>>
  func.return
}

// -----

!gm = memref<16x16xf32>
!l0a = tensor<16x16xf32, #tile.space<l0a>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>
!ub = tensor<16x16xf32, #tile.space<ub>>

// CHECK-LABEL: @between_cores
// CHECK-NEXT: %0 = tile.copy_in %x[0, 0] : {{.*}}l1>>
// CHECK-NEXT: %a = tile.l1_to_l0a %0
// CHECK-NEXT: %c = tile.l0c_alloc
// CHECK-NEXT: %u = tile.l0c_copy_ub %c
// CHECK-NEXT: %1 = tile.ub_copy_l1 %u
// CHECK-NEXT: %back = tile.l1_to_l0a %1
module attributes {tile.arch = 3510} {
  func.func @between_cores(%x: !gm) {
    %a = tile.copy_in %x[0, 0] : (!gm) -> !l0a
    %c = tile.l0c_alloc : () -> !l0c
    %u = tile.convert %c : (!l0c) -> !ub
    %back = tile.convert %u : (!ub) -> !l0a
    func.return
  }
}

// -----

!l0c = tensor<16x16xf32, #tile.space<l0c>>

// CHECK: error: tile.convert: 2201 has no path from l0c to ub
// CHECK: note: it can go through gm, from one subgraph to another
func.func @no_path() {
  %c = tile.l0c_alloc : () -> !l0c
  %u = tile.convert %c : (!l0c) -> tensor<16x16xf32, #tile.space<ub>>
  func.return
}
