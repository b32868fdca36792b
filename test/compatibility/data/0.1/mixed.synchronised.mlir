builtin.module attributes {tile.arch = 3510 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @mixed(%x: memref<32x16xf16>, %w: memref<16x32xf16>, %v: memref<32x16xf16>) -> memref<32x16xf32> attributes {tile.vector_work = 4.800000e+01 : f64} {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c16 = arith.constant 16 : index
    %c8 = arith.constant 8 : index
    %0 = memref.alloc() : memref<32x16xf32>
    scf.for %first = %c0 to %c32 step %c16 {
      %1 = arith.addi %first, %c8 : index
      tile.call @mixed_leaf0(%x, %w, %v, %0, %first) reads [%x[%first, 0] size [16, 16], %w, %v] writes [%0[%first, 0] size [16, 16]] {subgraph = 0 : i64, core = "mixed", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "w", class = "tensor", location = 1 : i64, access = "read"}, {name = "v", class = "tensor", location = 2 : i64, access = "read"}, {name = "tensor3", class = "tensor", location = 3 : i64, access = "write"}]} : (memref<32x16xf16>, memref<16x32xf16>, memref<32x16xf16>, memref<32x16xf32>, index) -> ()
    }
    func.return %0 : memref<32x16xf32>
  }
  func.func private @mixed_leaf0(%x: memref<?x?xf16, strided<[?, ?], offset: ?>>, %w: memref<?x?xf16, strided<[?, ?], offset: ?>>, %v: memref<?x?xf16, strided<[?, ?], offset: ?>>, %arg3: memref<?x?xf32, strided<[?, ?], offset: ?>>, %first: index) attributes {tile.program_id = 0 : i64} {
    %0 = npu.buffer {address = 2560 : i64} : memref<16x32xf16, #tile.space<l1>>
    %1 = npu.buffer {sub_block = 0 : i64, address = 1792 : i64} : memref<8x32xf32, #tile.space<ub>>
    %2 = npu.buffer {sub_block = 1 : i64, address = 1792 : i64} : memref<8x32xf32, #tile.space<ub>>
    npu.core <AIC> {
      %x_1 = npu.buffer {address = 2048 : i64} : memref<16x16xf16, #tile.space<l1>>
      npu.copy copy_in ins(%x[%first, 0] size [16, 16]) outs(%x_1) : (memref<?x?xf16, strided<[?, ?], offset: ?>>, memref<16x16xf16, #tile.space<l1>>)
      npu.set_flag <MTE2, MTE1, 0>
      %w_1 = npu.buffer {address = 0 : i64} : memref<16x32xf16, #tile.space<l1>>
      npu.copy copy_in ins(%w size [16, 32]) outs(%w_1) : (memref<?x?xf16, strided<[?, ?], offset: ?>>, memref<16x32xf16, #tile.space<l1>>)
      npu.set_flag <MTE2, MTE1, 1>
      %x_2 = npu.buffer {address = 1024 : i64} : memref<16x16xf16, #tile.space<l0a>>
      npu.wait_flag <MTE2, MTE1, 0>
      npu.copy l1_to_l0a ins(%x_1) outs(%x_2) : (memref<16x16xf16, #tile.space<l1>>, memref<16x16xf16, #tile.space<l0a>>)
      %w_2 = npu.buffer {address = 0 : i64} : memref<16x32xf16, #tile.space<l0b>>
      npu.wait_flag <MTE2, MTE1, 1>
      npu.copy l1_to_l0b ins(%w_1) outs(%w_2) : (memref<16x32xf16, #tile.space<l1>>, memref<16x32xf16, #tile.space<l0b>>)
      npu.set_flag <MTE1, M, 0>
      %3 = npu.buffer {address = 0 : i64} : memref<16x32xf32, #tile.space<l0c>>
      npu.wait_flag <MTE1, M, 0>
      npu.cube a_mul_b ins(%x_2, %w_2) outs(%3) : (memref<16x16xf16, #tile.space<l0a>>, memref<16x32xf16, #tile.space<l0b>>, memref<16x32xf32, #tile.space<l0c>>)
      npu.set_flag <M, FIX, 0>
      npu.wait_flag <M, FIX, 0>
      npu.copy l0c_copy_ub_dual_dst ins(%3) outs(%1, %2) {split = "m"} : (memref<16x32xf32, #tile.space<l0c>>, memref<8x32xf32, #tile.space<ub>>, memref<8x32xf32, #tile.space<ub>>)
      npu.set_cross_flag <AIC, FIX, AIV1, V, 0>
      npu.set_cross_flag <AIC, FIX, AIV0, V, 0>
      %v_1 = npu.buffer {address = 1024 : i64} : memref<32x16xf16, #tile.space<l1>>
      npu.copy copy_in ins(%v size [32, 16]) outs(%v_1) : (memref<?x?xf16, strided<[?, ?], offset: ?>>, memref<32x16xf16, #tile.space<l1>>)
      npu.set_flag <MTE2, MTE1, 2>
      %4 = npu.buffer {address = 0 : i64} : memref<16x32xf16, #tile.space<l0a>>
      npu.wait_cross_flag <AIV0, MTE3, AIC, MTE1, 1>
      npu.wait_cross_flag <AIV1, MTE3, AIC, MTE1, 1>
      npu.copy l1_to_l0a ins(%0) outs(%4) : (memref<16x32xf16, #tile.space<l1>>, memref<16x32xf16, #tile.space<l0a>>)
      %v_2 = npu.buffer {address = 1024 : i64} : memref<32x16xf16, #tile.space<l0b>>
      npu.wait_flag <MTE2, MTE1, 2>
      npu.copy l1_to_l0b ins(%v_1) outs(%v_2) : (memref<32x16xf16, #tile.space<l1>>, memref<32x16xf16, #tile.space<l0b>>)
      npu.set_flag <MTE1, M, 1>
      %5 = npu.buffer {address = 2048 : i64} : memref<16x16xf32, #tile.space<l0c>>
      npu.wait_flag <MTE1, M, 1>
      npu.cube a_mul_b ins(%4, %v_2) outs(%5) : (memref<16x32xf16, #tile.space<l0a>>, memref<32x16xf16, #tile.space<l0b>>, memref<16x16xf32, #tile.space<l0c>>)
      npu.set_flag <M, FIX, 1>
      npu.wait_flag <M, FIX, 1>
      npu.copy copy_out ins(%5) outs(%arg3[%first, 0] size [16, 16]) : (memref<16x16xf32, #tile.space<l0c>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
      npu.end
    }
    npu.core <AIV0> {
      %6 = npu.buffer {address = 0 : i64} : memref<8x32xf32, #tile.space<ub>>
      npu.wait_cross_flag <AIC, FIX, AIV0, V, 0>
      npu.vector abs ins(%1) outs(%6) : (memref<8x32xf32, #tile.space<ub>>, memref<8x32xf32, #tile.space<ub>>)
      %7 = npu.buffer {address = 1024 : i64} : memref<8x32xf16, #tile.space<ub>>
      %scratch = npu.buffer {address = 1536 : i64} : memref<256xui8, #tile.space<ub>>
      npu.vector cast ins(%6) outs(%7) scratch(%scratch) : (memref<8x32xf32, #tile.space<ub>>, memref<8x32xf16, #tile.space<ub>>, memref<256xui8, #tile.space<ub>>)
      %8 = npu.buffer {address = 0 : i64} : memref<8x32xf16, #tile.space<ub>>
      npu.copy ub_copy_nd2nz ins(%7) outs(%8) : (memref<8x32xf16, #tile.space<ub>>, memref<8x32xf16, #tile.space<ub>>)
      npu.set_flag <V, MTE3, 0>
      npu.wait_flag <V, MTE3, 0>
      npu.copy ub_copy_l1 ins(%8) outs(%0 size [8, 32]) : (memref<8x32xf16, #tile.space<ub>>, memref<16x32xf16, #tile.space<l1>>)
      npu.set_cross_flag <AIV0, MTE3, AIC, MTE1, 1>
      npu.end
    }
    npu.core <AIV1> {
      %9 = npu.buffer {address = 0 : i64} : memref<8x32xf32, #tile.space<ub>>
      npu.wait_cross_flag <AIC, FIX, AIV1, V, 0>
      npu.vector abs ins(%2) outs(%9) : (memref<8x32xf32, #tile.space<ub>>, memref<8x32xf32, #tile.space<ub>>)
      %10 = npu.buffer {address = 1024 : i64} : memref<8x32xf16, #tile.space<ub>>
      %scratch_1 = npu.buffer {address = 1536 : i64} : memref<256xui8, #tile.space<ub>>
      npu.vector cast ins(%9) outs(%10) scratch(%scratch_1) : (memref<8x32xf32, #tile.space<ub>>, memref<8x32xf16, #tile.space<ub>>, memref<256xui8, #tile.space<ub>>)
      %11 = npu.buffer {address = 0 : i64} : memref<8x32xf16, #tile.space<ub>>
      npu.copy ub_copy_nd2nz ins(%10) outs(%11) : (memref<8x32xf16, #tile.space<ub>>, memref<8x32xf16, #tile.space<ub>>)
      npu.set_flag <V, MTE3, 0>
      npu.wait_flag <V, MTE3, 0>
      npu.copy ub_copy_l1 ins(%11) outs(%0[8, 0] size [8, 32]) : (memref<8x32xf16, #tile.space<ub>>, memref<16x32xf16, #tile.space<l1>>)
      npu.set_cross_flag <AIV1, MTE3, AIC, MTE1, 1>
      npu.end
    }
    func.return
  }
}

