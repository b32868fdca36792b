// RUN: tile-opt %s --split-input-file --simplify-tiles | filecheck %s --check-prefixes=CHECK,COMMON
// RUN: tile-opt %s --split-input-file -p canonicalize | filecheck %s

!whole = tensor<32x64xf16>
!half = tensor<16x64xf16>
!part = tensor<8x32xf16>

// CHECK-LABEL: @chains
// CHECK-NEXT: %w = tile.view %x[20, 32]
// CHECK-NEXT: %flat = tile.reshape %w
// CHECK-NEXT: %second = tile.assemble_ssa %p, %x[4, 0]
// CHECK-NEXT: func.return %flat, %second, %p, %x, %p :
func.func @chains(%x: !whole, %p: !part, %q: !part) -> (tensor<256xf16>, !whole, !part, !whole, !part) {
  %same = tile.view %x[0, 0] : (!whole) -> !whole
  %v = tile.view %same[16, 0] : (!whole) -> !half
  %w = tile.view %v[4, 32] : (!half) -> !part
  %r = tile.reshape %w : (!part) -> tensor<16x16xf16>
  %flat = tile.reshape %r : (tensor<16x16xf16>) -> tensor<256xf16>
  %first = tile.assemble_ssa %q, %x[4, 0] : (!part, !whole) -> !whole
  %second = tile.assemble_ssa %p, %first[4, 0] : (!part, !whole) -> !whole
  %back = tile.view %second[4, 0] : (!whole) -> !part
  %put = tile.assemble_ssa %v, %x[16, 0] : (!half, !whole) -> !whole
  %wide = tile.cast %p : (!part) -> tensor<8x32xf32>
  %narrow = tile.cast %wide : (tensor<8x32xf32>) -> !part
  %dead = tile.exp %x : (!whole) -> !whole
  func.return %flat, %second, %back, %put, %narrow : tensor<256xf16>, !whole, !part, !whole, !part
}

// -----

!full = tensor<8xf32>

// Each of these changes a value or a valid shape.
// CHECK-LABEL: @not_identities
// CHECK-NEXT: tile.cast
// CHECK-NEXT: tile.cast
// CHECK-NEXT: tile.cast
// CHECK-NEXT: tile.view %x[0] valid [5]
// CHECK-NEXT: tile.assemble_ssa
func.func @not_identities(%x: !full, %y: !full) -> (!full, !full, !full) {
  %narrow = tile.cast %x : (!full) -> tensor<8xf16>
  %wide = tile.cast %narrow : (tensor<8xf16>) -> !full
  %whole = tile.cast %x {mode = "floor"} : (!full) -> !full
  %five = tile.view %x[0] valid [5] : (!full) -> !full
  %both = tile.assemble_ssa %five, %y[0] : (!full, !full) -> !full
  func.return %wide, %whole, %both : !full, !full, !full
}

// -----

!gm = memref<32x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
!half = tensor<16x32xf32, #tile.space<ub>>

// The smaller load takes the place of the larger, before the store. A load after it is another.
// CHECK-LABEL: @memory
// CHECK-NEXT: %v = tile.copy_in %x[16, 32] valid [9, 32]
// CHECK-NEXT: %a = tile.copy_in %x[0, 0]
// COMMON-NEXT: %s = tile.add %a, %a
// CHECK: tile.copy_out %s, %x[16, 0]
// CHECK-NEXT: %c = tile.copy_in %x[16, 32] valid [9, 32]
// CHECK-NEXT: %d = tile.sub %c, %v
// CHECK-NEXT: %other = tile.copy_ub_to_ub %d {subgraph = 1
func.func @memory(%x: !gm) {
  %t = tile.copy_in %x[16, 0] valid [9, 64] {subgraph = 0} : (!gm) -> !ub
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %s = tile.add %a, %b {subgraph = 0} : (!ub, !ub) -> !ub
  tile.copy_out %s, %x[16, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %v = tile.view %t[0, 32] {subgraph = 0} : (!ub) -> !half
  %c = tile.copy_in %x[16, 32] valid [9, 32] {subgraph = 0} : (!gm) -> !half
  %d = tile.sub %c, %v {subgraph = 0} : (!half, !half) -> !half
  %copy = tile.copy_ub_to_ub %d {subgraph = 0} : (!half) -> !half
  %other = tile.copy_ub_to_ub %copy {subgraph = 1} : (!half) -> !half
  tile.copy_out %other, %x[0, 0] {subgraph = 1} : (!half, !gm) -> ()
  func.return
}

// -----

!gm = memref<128x128xf32>
!ub = tensor<128x128xf32, #tile.space<ub>>

// Keeping %a until its twin would need more of ub. A copy with a token orders something.
// CHECK-LABEL: @kept
// CHECK-NEXT: %a = tile.copy_in
// CHECK-NEXT: %done = tile.copy_out %a
// CHECK-NEXT: %b = tile.copy_in
// CHECK-NEXT: %c = tile.copy_ub_to_ub %b after [%done]
func.func @kept(%x: !gm, %y: !gm, %z: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %done = tile.copy_out %a, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> !tile.token
  %b = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %c = tile.copy_ub_to_ub %b after [%done] {subgraph = 0} : (!ub) -> !ub
  tile.copy_out %c, %z[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return
}
