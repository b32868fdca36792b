builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @forward(%x: tensor<3x8xf32> loc(unknown), %layer_weight: tensor<4x8xf32> loc(unknown), %layer_bias: tensor<4xf32> loc(unknown)) -> tensor<3x4xf32> attributes {tile.constants = ["layer.weight", "layer.bias"], tile.weights = "model.npz"} {
    %0 = tile.reshape %layer_bias : (tensor<4xf32>) -> tensor<1x4xf32> loc("model.py":7:1)
    %1 = tile.a_mul_bt %x, %layer_weight, %0 : (tensor<3x8xf32>, tensor<4x8xf32>, tensor<1x4xf32>) -> tensor<3x4xf32> loc("model.py":7:1)
    %2 = tile.maxs %1 {scalar = 0.000000e+00 : f64} : (tensor<3x4xf32>) -> tensor<3x4xf32> loc("model.py":7:1)
    func.return %2 : tensor<3x4xf32> loc("model.py":7:1)
  } loc(unknown)
} loc(unknown)
