// RUN: tile-opt %s -p check-aic-aiv-split --split-input-file --verify-diagnostics | filecheck %s
// RUN: tile-opt %samples/mixed_cores.mlir -p check-aic-aiv-split --arch 2201 --verify-diagnostics | filecheck %s --check-prefix MIXED
// RUN: tile-opt %samples/mixed_cores.mlir -p check-aic-aiv-split --arch 3510 | filecheck %s --check-prefix LEGAL

// MIXED: mixed_cores.mlir:11:{{[0-9]+}}: error: subgraph 0 reads 2 ub tensors and 5 cube tensors
// MIXED: mixed_cores.mlir:19:{{[0-9]+}}: note: tile.relu reads %t in ub
// MIXED: mixed_cores.mlir:13:{{[0-9]+}}: note: tile.l1_to_l0a reads %a1 in l1

// LEGAL: func.func @mixed_cores
// LEGAL: tile.a_mul_b %a0, %b0 {subgraph = 0

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// CHECK-LABEL: func.func @need_no_id
// CHECK-NEXT:    %c0 = arith.constant 0
// CHECK-NEXT:    %tmp = memref.alloc()
// CHECK-NEXT:    %flat = tile.reshape %x :
// CHECK-NEXT:    %n = tile.get_data %lengths[0] :
// CHECK-NEXT:    %go = tile.nop :
// CHECK-NEXT:    scf.for %i
// CHECK-NEXT:      scf.for %j
// CHECK-NEXT:        %t = tile.copy_in %x[0, 0] after [%go] :
// CHECK-NEXT:        tile.copy_out %t, %tmp[0, 0] :
// CHECK-NEXT:      } {subgraph = 0 : i64}
func.func @need_no_id(%x: !gm, %lengths: memref<1xi32>) {
  %c0 = arith.constant 0 : index
  %tmp = memref.alloc() : !gm
  %flat = tile.reshape %x : (!gm) -> memref<256xf32>
  %n = tile.get_data %lengths[0] : (memref<1xi32>) -> index
  %go = tile.nop : () -> !tile.token
  scf.for %i = %c0 to %n step %n {
    scf.for %j = %c0 to %n step %n {
      %t = tile.copy_in %x[0, 0] after [%go] : (!gm) -> !ub
      tile.copy_out %t, %tmp[0, 0] : (!ub, !gm) -> ()
    } {subgraph = 0}
  }
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

func.func @every_fault(%x: !gm, %flag: i1) attributes {tile.subgraph_count = 2} {
  // CHECK: error: tile.copy_in has no subgraph id
  // CHECK-NEXT: %a = tile.copy_in
  %a = tile.copy_in %x[0, 0] : (!gm) -> !ub
  // CHECK: error: subgraph id -1 is negative
  // CHECK-NEXT: %b = tile.exp
  %b = tile.exp %a {subgraph = -1} : (!ub) -> !ub
  // CHECK: error: subgraph id 2 is out of range: tile.subgraph_count is 2
  // CHECK-NEXT: %c = tile.exp
  %c = tile.exp %b {subgraph = 2} : (!ub) -> !ub
  scf.if %flag {
    // CHECK: error: tile.neg has no subgraph id
    // CHECK-NEXT: %d = tile.neg
    %d = tile.neg %c : (!ub) -> !ub
  }
  scf.if %flag {
    // CHECK: error: tile.abs has subgraph id 0 inside subgraph 1
    // CHECK-NEXT: %e = tile.abs
    %e = tile.abs %c {subgraph = 0} : (!ub) -> !ub
  } {subgraph = 1}
  func.return
}

// -----

// CHECK: error: tile.subgraph_count must be an integer of at least 0
func.func @bad_count() attributes {tile.subgraph_count = "two"} {
  func.return
}

// -----

!gm = memref<16x16xf16>
!ub = tensor<16x16xf16, #tile.space<ub>>
!l1 = tensor<16x16xf16, #tile.space<l1>>

// A tensor that is read twice counts once, and ops inside a loop count.
// CHECK: error: subgraph 3 reads 1 ub tensor and 1 cube tensor
func.func @counts(%x: !gm, %flag: i1) {
  %u = tile.copy_in %x[0, 0] {subgraph = 3} : (!gm) -> !ub
  %sum = tile.add %u, %u {subgraph = 3} : (!ub, !ub) -> !ub
  scf.if %flag {
    %l = tile.copy_in %x[0, 0] : (!gm) -> !l1
    tile.copy_out %l, %x[0, 0] : (!l1, !gm) -> ()
  } {subgraph = 3}
  func.return
}
