// A 3x3 convolution with stride 2 and one pixel of padding, as in a ResNet's downsampling step.
!x = tensor<4x64x56x56xf16>
!w = tensor<128x64x3x3xf16>
!y = tensor<4x128x28x28xf16>

func.func @conv2d(%x: !x, %w: !w, %bias: tensor<128xf16>) -> !y {
  %y = tile.conv2d %x, %w, %bias {strides = array<i64: 2, 2>, pads = array<i64: 1, 1, 1, 1>} : (!x, !w, tensor<128xf16>) -> !y
  func.return %y : !y
}
