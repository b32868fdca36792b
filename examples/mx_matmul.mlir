// An fp8 matmul with microscaling: every 32 elements along K share a power of two. Only 3510 has it.
!a = tensor<512x1024xf8E4M3FN>
!b = tensor<1024x1024xf8E4M3FN>
!a_scales = tensor<512x16x2xf8E8M0FNU>
!b_scales = tensor<16x1024x2xf8E8M0FNU>
!c = tensor<512x1024xf32>

builtin.module attributes {tile.arch = 3510} {
  func.func @mx_matmul(%a: !a, %b: !b, %a_scales: !a_scales, %b_scales: !b_scales) -> !c {
    %c = tile.a_mul_b %a, %b, %a_scales, %b_scales : (!a, !b, !a_scales, !b_scales) -> !c
    func.return %c : !c
  }
}
