// RUN: tile-opt %s --split-input-file -t hivm | filecheck %s

// A vector leaf keeps its addresses and flags. A window is a subview of the padded buffer.
!tile = memref<16x100xf32, #tile.space<ub>>
!column = memref<16x1xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @f(%x: memref<40x100xf32>, %h: index) {
    tile.call @"a\22b"(%x, %h) : (memref<40x100xf32>, index) -> ()
    func.return
  }
  // CHECK:      #ub = #hivm.address_space<ub>
  // CHECK:      func.func @a_b_leaf(
  // CHECK:      #hivm.func_core_type<AIV>
  // CHECK:      %t_ub = hivm.hir.pointer_cast(%c512_i64) : memref<16x104xf32, #ub>
  // CHECK:      scf.if %any_0 {
  // CHECK:        %t_part = memref.subview %t_ub[0, 0] [%h_0, 100] [1, 1]
  // CHECK-NEXT:   hivm.hir.load ins(%x_part : {{.*}}) outs(%t_part : memref<?x100xf32, strided<[104, 1], offset: 0>, #ub>)
  // CHECK-NEXT: }
  // CHECK-NEXT: hivm.hir.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID3>]
  // CHECK-NEXT: hivm.hir.wait_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID3>]
  // CHECK:      hivm.hir.vsub ins({{.*}}) broadcast = [1]
  func.func private @"a\22b"(%x: memref<40x100xf32>, %h: index) {
    %max = npu.buffer {address = 0} : !column
    %t = npu.buffer {address = 512} : !tile
    npu.copy copy_in ins(%x size [%h, 100]) outs(%t size [%h, 100]) : (memref<40x100xf32>, !tile)
    npu.set_flag <MTE2, V, 3>
    npu.wait_flag <MTE2, V, 3>
    npu.vector sub ins(%t, %max) outs(%t) : (!tile, !column, !tile)
    func.return
  }
}

// -----

// `mmadL1` reads l1 itself. So the bias may not give its place to a factor, as it does here, and l1
// is free for the next iteration only after the matmul.
!a = memref<16x16xf16, #tile.space<l1>>
!row = memref<1x16xf32, #tile.space<l1>>
!bias = memref<1x16xf32, #tile.space<bias>>
!left = memref<16x16xf16, #tile.space<l0a>>
!right = memref<16x16xf16, #tile.space<l0b>>
!sum = memref<16x16xf32, #tile.space<l0c>>
builtin.module attributes {npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @f(%x: memref<64x16xf16>, %r: memref<1x16xf32>) {
    tile.call @f_leaf0(%x, %r) : (memref<64x16xf16>, memref<1x16xf32>) -> ()
    func.return
  }
  // CHECK:      %row_l1 = hivm.hir.pointer_cast([[BIAS:%c[0-9]+_i64]])
  // CHECK-NOT:  pointer_cast([[BIAS]]) {{.*}}#cbuf
  // CHECK:      scf.for
  // CHECK:        hivm.hir.wait_flag[<PIPE_MTE1>, <PIPE_MTE2>, [[FREE:<EVENT_ID.>]]]
  // CHECK:        hivm.hir.nd2nz
  // CHECK-NOT:    set_flag[<PIPE_MTE1>
  // CHECK:        hivm.hir.mmadL1 {b_transpose} ins(%a_l1, %a_l1, %c1_i1, %c16, %c16, %c16, %row_l1 :
  // CHECK-NEXT:   hivm.hir.set_flag[<PIPE_MTE1>, <PIPE_MTE2>, [[FREE]]]
  func.func private @f_leaf0(%x: memref<64x16xf16>, %r: memref<1x16xf32>) {
    %c0 = arith.constant 0 : index
    %c16 = arith.constant 16 : index
    %c64 = arith.constant 64 : index
    %row = npu.buffer {address = 0} : !row
    %a = npu.buffer {address = 0} : !a
    %bias = npu.buffer {address = 0} : !bias
    %left = npu.buffer {address = 0} : !left
    %right = npu.buffer {address = 0} : !right
    %sum = npu.buffer {address = 0} : !sum
    npu.copy copy_in ins(%r) outs(%row) : (memref<1x16xf32>, !row)
    npu.barrier <ALL>
    npu.copy l1_to_bt ins(%row) outs(%bias) : (!row, !bias)
    scf.for %i = %c0 to %c64 step %c16 {
      npu.barrier <ALL>
      npu.copy copy_in ins(%x[%i, 0] size [16, 16]) outs(%a) : (memref<64x16xf16>, !a)
      npu.barrier <ALL>
      npu.copy l1_to_l0a ins(%a) outs(%left) : (!a, !left)
      npu.copy l1_to_l0_bt ins(%a) outs(%right) : (!a, !right)
      npu.barrier <ALL>
      npu.cube a_mul_b ins(%left, %right, %bias) outs(%sum) : (!left, !right, !bias, !sum)
    }
    func.return
  }
}
