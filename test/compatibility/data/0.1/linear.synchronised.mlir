builtin.module attributes {tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @linear(%x: memref<20x48xf16>, %w: memref<48x24xf16>, %bias: memref<1x24xf32>) -> memref<20x24xf32> attributes {tile.ready = {AIC = array<i64: 0>}} {
    %0 = memref.alloc() : memref<20x24xf32>
    tile.call @linear_leaf0(%bias, %x, %w, %0) reads [%bias, %x, %w] writes [%0] {subgraph = 0 : i64, core = "AIC", parameters = [{name = "bias", class = "tensor", location = 0 : i64, access = "read"}, {name = "x", class = "tensor", location = 1 : i64, access = "read"}, {name = "w", class = "tensor", location = 2 : i64, access = "read"}, {name = "tensor3", class = "tensor", location = 3 : i64, access = "write"}], successors = array<i64>, predecessor_count = 0 : i64} : (memref<1x24xf32>, memref<20x48xf16>, memref<48x24xf16>, memref<20x24xf32>) -> ()
    func.return %0 : memref<20x24xf32>
  }
  func.func private @linear_leaf0(%bias: memref<?x?xf32, strided<[?, ?], offset: ?>>, %x: memref<?x?xf16, strided<[?, ?], offset: ?>>, %w: memref<?x?xf16, strided<[?, ?], offset: ?>>, %arg3: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 0 : i64} {
    %bias_1 = npu.buffer {address = 6144 : i64} : memref<1x24xf32, #tile.space<l1>>
    npu.copy copy_in ins(%bias size [1, 24]) outs(%bias_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<1x24xf32, #tile.space<l1>>)
    npu.set_flag <MTE2, MTE1, 0>
    %x_1 = npu.buffer {address = 0 : i64} : memref<20x48xf16, #tile.space<l1>>
    npu.copy copy_in ins(%x size [20, 48]) outs(%x_1) : (memref<?x?xf16, strided<[?, ?], offset: ?>>, memref<20x48xf16, #tile.space<l1>>)
    npu.set_flag <MTE2, MTE1, 1>
    %w_1 = npu.buffer {address = 3072 : i64} : memref<48x24xf16, #tile.space<l1>>
    npu.copy copy_in ins(%w size [48, 24]) outs(%w_1) : (memref<?x?xf16, strided<[?, ?], offset: ?>>, memref<48x24xf16, #tile.space<l1>>)
    npu.set_flag <MTE2, MTE1, 2>
    %bias_2 = npu.buffer {address = 0 : i64} : memref<1x24xf32, #tile.space<bias>>
    npu.wait_flag <MTE2, MTE1, 0>
    npu.copy l1_to_bt ins(%bias_1) outs(%bias_2) : (memref<1x24xf32, #tile.space<l1>>, memref<1x24xf32, #tile.space<bias>>)
    %x_2 = npu.buffer {address = 0 : i64} : memref<20x48xf16, #tile.space<l0a>>
    npu.wait_flag <MTE2, MTE1, 1>
    npu.copy l1_to_l0a ins(%x_1) outs(%x_2) : (memref<20x48xf16, #tile.space<l1>>, memref<20x48xf16, #tile.space<l0a>>)
    %w_2 = npu.buffer {address = 0 : i64} : memref<48x24xf16, #tile.space<l0b>>
    npu.wait_flag <MTE2, MTE1, 2>
    npu.copy l1_to_l0b ins(%w_1) outs(%w_2) : (memref<48x24xf16, #tile.space<l1>>, memref<48x24xf16, #tile.space<l0b>>)
    npu.set_flag <MTE1, M, 0>
    %0 = npu.buffer {address = 0 : i64} : memref<20x24xf32, #tile.space<l0c>>
    npu.wait_flag <MTE1, M, 0>
    npu.cube a_mul_b ins(%x_2, %w_2, %bias_2) outs(%0) : (memref<20x48xf16, #tile.space<l0a>>, memref<48x24xf16, #tile.space<l0b>>, memref<1x24xf32, #tile.space<bias>>, memref<20x24xf32, #tile.space<l0c>>)
    npu.set_flag <M, FIX, 0>
    npu.wait_flag <M, FIX, 0>
    npu.copy copy_out ins(%0) outs(%arg3 size [20, 24]) {relu = true} : (memref<20x24xf32, #tile.space<l0c>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
}

