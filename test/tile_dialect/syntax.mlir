// RUN: ROUNDTRIP

!gm = memref<64x128xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
!l1 = tensor<32x32xf16, #tile.space<l1>>
!l0c = tensor<16x32xf32, #tile.space<l0c>>

// CHECK-LABEL: func.func @operands
func.func @operands(%gm: !gm, %row: index, %height: index, %factor: f32, %lengths: memref<8xi32>) {
  // CHECK: %t = tile.copy_in %gm[%row, 64] valid [%height, 64] {subgraph = 0 : i64} : (memref<64x128xf32>) -> tensor<16x64xf32, #tile.space<ub>>
  %t = tile.copy_in %gm[%row, 64] valid [%height, 64] {subgraph = 0} : (!gm) -> !ub
  // CHECK: %z = tile.vec_dup {scalar = 0xff800000 : f32} : () -> tensor<16x64xf32, #tile.space<ub>>
  %z = tile.vec_dup {scalar = 0xFF800000 : f32} : () -> !ub
  // CHECK: %s = tile.muls %t, %factor : (tensor<16x64xf32, #tile.space<ub>>, f32) ->
  %s = tile.muls %t, %factor : (!ub, f32) -> !ub
  // CHECK: %n = tile.get_data %lengths[%row] : (memref<8xi32>) -> index
  %n = tile.get_data %lengths[%row] : (memref<8xi32>) -> index
  // CHECK: %go = tile.nop : () -> !tile.token
  %go = tile.nop : () -> !tile.token
  // CHECK: %done = tile.copy_out %t, %gm[0, %n] after [%go] {label = "\E5\AD\98"} : ({{.*}}, memref<64x128xf32>) -> !tile.token
  %done = tile.copy_out %t, %gm[0, %n] after [%go] {label = "存"} : (!ub, !gm) -> !tile.token
  func.return
}

// CHECK-LABEL: func.func @offsets_follow_their_operand
func.func @offsets_follow_their_operand(%c: !l0c, %into: !l1) {
  // CHECK: %both = tile.l0c_to_l1 %c[0, 0], %into[16, 0] :
  %both = tile.l0c_to_l1 %c[0, 0], %into[16, 0] : (!l0c, !l1) -> !l1
  func.return
}

func.func private @leaf(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %row: index) {
  func.return
}

// CHECK-LABEL: func.func @calls
func.func @calls(%gm: !gm, %row: index) {
  // CHECK: %first = tile.call @leaf(%gm, %row) {subgraph = 0 : i64} : (memref<64x128xf32>, index) -> !tile.token
  %first = tile.call @leaf(%gm, %row) {subgraph = 0} : (!gm, index) -> !tile.token
  // CHECK: tile.call @leaf(%gm, %row) reads [%gm[%row, 0] size [16, %row], %gm] writes [%gm[1, 2]] after [%first] :
  tile.call @leaf(%gm, %row) reads [%gm[%row, 0] size [16, %row], %gm] writes [%gm[1, 2]] after [%first] : (!gm, index) -> ()
  func.return
}
