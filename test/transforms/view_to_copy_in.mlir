// RUN: tile-opt %s -p view-to-copy-in | filecheck %s --check-prefixes CHECK,COPY
// RUN: tile-opt %s -p view-to-copy-in | tile-opt -p copy-in-to-view | filecheck %s --check-prefixes CHECK,VIEW

!gm = memref<32x64xf32>
!half = memref<16x64xf32, strided<[64, 1], offset: ?>>
!ub = tensor<16x64xf32, #tile.space<ub>>

// CHECK-LABEL: func.func @in_place
// COPY-NEXT:     %w = tile.copy_in %y[%row, 0] valid [%n, 64] {inplace, subgraph = 0 : i64} : (memref<32x64xf32>) -> memref<16x64xf32, strided<[64, 1], offset: ?>>
// VIEW-NEXT:     %w = tile.view %y[%row, 0] valid [%n, 64] {inplace, subgraph = 0 : i64} : (memref<32x64xf32>) -> memref<16x64xf32, strided<[64, 1], offset: ?>>
// CHECK-NEXT:    %t = tile.copy_in %x[0, 0] valid [%n, 64] {subgraph
func.func @in_place(%x: !gm, %y: !gm, %row: index, %n: index) {
  %w = tile.view %y[%row, 0] valid [%n, 64] {inplace, subgraph = 0} : (!gm) -> !half
  %t = tile.copy_in %x[0, 0] valid [%n, 64] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %t, %w[0, 0] {subgraph = 0} : (!ub, !half) -> ()
  func.return
}

// A view that a load consumes stays, and the next one is still converted.
// CHECK-LABEL: func.func @loaded
// CHECK-NEXT:    %from = tile.view %x[16, 0] {inplace
// CHECK-NEXT:    %t = tile.ub_copy_in %from
// COPY-NEXT:     %to = tile.copy_in %y[0, 0] {inplace
// VIEW-NEXT:     %to = tile.view %y[0, 0] {inplace
func.func @loaded(%x: !gm, %y: !gm) {
  %from = tile.view %x[16, 0] {inplace, subgraph = 0} : (!gm) -> !half
  %t = tile.ub_copy_in %from[0, 0] {subgraph = 0} : (!half) -> !ub
  %to = tile.view %y[0, 0] {inplace, subgraph = 0} : (!gm) -> !half
  tile.copy_out %t, %to[0, 0] {subgraph = 0} : (!ub, !half) -> ()
  func.return
}

// A view into ub is a load for good, and says where it must stop. One inside ub is no load.
// CHECK-LABEL: func.func @on_chip
// CHECK:         %full = tile.copy_in %x[16, 0] {subgraph = 0 : i64} :
// CHECK-NEXT:    %edge = tile.copy_in %x[24, 0] valid [8, 64] {subgraph = 0 : i64} :
// CHECK:         %[[N:.*]] = arith.minsi
// CHECK-NEXT:    %moving = tile.copy_in %x[%row, 0] valid [%[[N]], 64] {subgraph = 0 : i64} :
// CHECK-NEXT:    %part = tile.view %full[8, 0]
func.func @on_chip(%x: !gm, %row: index) {
  %full = tile.view %x[16, 0] {subgraph = 0} : (!gm) -> !ub
  %edge = tile.view %x[24, 0] {subgraph = 0} : (!gm) -> !ub
  %moving = tile.view %x[%row, 0] {subgraph = 0} : (!gm) -> !ub
  %part = tile.view %full[8, 0] {subgraph = 0} : (!ub) -> tensor<8x64xf32, #tile.space<ub>>
  func.return
}
