builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @linear(%x: tensor<20x48xf16>, %w: tensor<48x24xf16>, %bias: tensor<1x24xf32>) -> tensor<20x24xf32> {
    %0 = tile.a_mul_b %x, %w : (tensor<20x48xf16>, tensor<48x24xf16>) -> tensor<20x24xf32>
    %1 = tile.add %0, %bias : (tensor<20x24xf32>, tensor<1x24xf32>) -> tensor<20x24xf32>
    %2 = tile.relu %1 : (tensor<20x24xf32>) -> tensor<20x24xf32>
    func.return %2 : tensor<20x24xf32>
  }
}

