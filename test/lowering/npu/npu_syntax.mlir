// RUN: ROUNDTRIP

!gm = memref<?x64xf32>
!ub = memref<16x64xf32, #tile.space<ub>>

func.func private @leaf(%x: !gm, %row: index, %h: index, %s: f32) {
  // CHECK: %t = npu.buffer {address = 0 : i64} : memref<16x64xf32, #tile.space<ub>>
  %t = npu.buffer {address = 0} : !ub
  %u = npu.buffer : !ub
  // CHECK: npu.copy copy_in ins(%x[%row, 0] size [%h, 64]) outs(%t size [%h, 64]) : (memref<?x64xf32>, memref<16x64xf32, #tile.space<ub>>)
  npu.copy copy_in ins(%x[%row, 0] size [%h, 64]) outs(%t[0, 0] size [%h, 64]) : (!gm, !ub)
  // CHECK-NEXT: npu.set_flag <MTE2, V, 0>
  npu.set_flag <MTE2, V, 0>
  // CHECK-NEXT: npu.wait_flag <MTE2, V, 0>
  npu.wait_flag <MTE2, V, 0>
  // CHECK-NEXT: npu.vector pows ins(%t) outs(%t) scratch(%u) scalar(%s) {reverse} : ({{.*}}, f32)
  npu.vector pows ins(%t) outs(%t) scratch(%u) scalar(%s) {reverse} : (!ub, !ub, !ub, f32)
  // CHECK-NEXT: npu.barrier <V>
  npu.barrier <V>
  // CHECK-NEXT: npu.barrier <ALL>
  npu.barrier <ALL>
  func.return
}
