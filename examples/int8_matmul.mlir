// A quantised linear layer: (x @ w + bias) in i32, dequantised by a scale for each row of x and
// one for each column of w. The bias enters through the cube's bias table.
!sum = tensor<512x1024xi32>
!real = tensor<512x1024xf32>
!y = tensor<512x1024xf16>

func.func @int8_matmul(%x: tensor<512x1024xi8>, %w: tensor<1024x1024xi8>, %bias: tensor<1x1024xi32>, %x_scale: tensor<512x1xf32>, %w_scale: tensor<1x1024xf32>) -> !y {
  %sum = tile.a_mul_b %x, %w, %bias : (tensor<512x1024xi8>, tensor<1024x1024xi8>, tensor<1x1024xi32>) -> !sum
  %real = tile.cast %sum : (!sum) -> !real
  %by_row = tile.mul %real, %x_scale : (!real, tensor<512x1xf32>) -> !real
  %scaled = tile.mul %by_row, %w_scale : (!real, tensor<1x1024xf32>) -> !real
  %y = tile.cast %scaled : (!real) -> !y
  func.return %y : !y
}
