builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @linear(%x: memref<20x48xf16>, %w: memref<48x24xf16>, %bias: memref<1x24xf32>) -> memref<20x24xf32> attributes {tile.ready = {AIC = array<i64: 0>}} {
    %0 = memref.alloc() : memref<20x24xf32>
    tile.call @linear_leaf0(%bias, %x, %w, %0) reads [%bias, %x, %w] writes [%0] {subgraph = 0 : i64, core = "AIC", parameters = [{name = "bias", class = "tensor", location = 0 : i64, access = "read"}, {name = "x", class = "tensor", location = 1 : i64, access = "read"}, {name = "w", class = "tensor", location = 2 : i64, access = "read"}, {name = "tensor3", class = "tensor", location = 3 : i64, access = "write"}], successors = array<i64>, predecessor_count = 0 : i64} : (memref<1x24xf32>, memref<20x48xf16>, memref<48x24xf16>, memref<20x24xf32>) -> ()
    func.return %0 : memref<20x24xf32>
  }
  func.func private @linear_leaf0(%bias: memref<?x?xf32, strided<[?, ?], offset: ?>>, %x: memref<?x?xf16, strided<[?, ?], offset: ?>>, %w: memref<?x?xf16, strided<[?, ?], offset: ?>>, %arg3: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 0 : i64} {
    %bias_1 = tile.copy_in %bias[0, 0] : (memref<?x?xf32, strided<[?, ?], offset: ?>>) -> tensor<1x24xf32, #tile.space<l1>>
    %bias_2 = tile.l1_to_bt %bias_1 : (tensor<1x24xf32, #tile.space<l1>>) -> tensor<1x24xf32, #tile.space<bias>>
    %x_1 = tile.copy_in %x[0, 0] : (memref<?x?xf16, strided<[?, ?], offset: ?>>) -> tensor<20x48xf16, #tile.space<l1>>
    %w_1 = tile.copy_in %w[0, 0] : (memref<?x?xf16, strided<[?, ?], offset: ?>>) -> tensor<48x24xf16, #tile.space<l1>>
    %x_2 = tile.l1_to_l0a %x_1[0, 0] valid [20, 48] : (tensor<20x48xf16, #tile.space<l1>>) -> tensor<20x48xf16, #tile.space<l0a>>
    %w_2 = tile.l1_to_l0b %w_1[0, 0] valid [48, 24] : (tensor<48x24xf16, #tile.space<l1>>) -> tensor<48x24xf16, #tile.space<l0b>>
    %0 = tile.a_mul_b %x_2, %w_2, %bias_2 : (tensor<20x48xf16, #tile.space<l0a>>, tensor<48x24xf16, #tile.space<l0b>>, tensor<1x24xf32, #tile.space<bias>>) -> tensor<20x24xf32, #tile.space<l0c>>
    tile.copy_out %0, %arg3[0, 0] {relu = true} : (tensor<20x24xf32, #tile.space<l0c>>, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> ()
    func.return
  }
}

