builtin.module attributes {tile.arch = 3510 : i64} {
  func.func @mixed(%x: memref<32x16xf16>, %w: memref<16x32xf16>, %v: memref<32x16xf16>) -> memref<32x16xf32> attributes {tile.vector_work = 4.800000e+01 : f64} {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c16 = arith.constant 16 : index
    %c8 = arith.constant 8 : index
    %0 = memref.alloc() : memref<32x16xf32>
    scf.for %first = %c0 to %c32 step %c16 {
      %1 = tile.l1_alloc {subgraph = 0 : i64} : () -> tensor<16x32xf16, #tile.space<l1>>
      %x_1 = tile.copy_in %x[%first, 0] {subgraph = 0 : i64} : (memref<32x16xf16>) -> tensor<16x16xf16, #tile.space<l1>>
      %w_1 = tile.copy_in %w[0, 0] {subgraph = 0 : i64} : (memref<16x32xf16>) -> tensor<16x32xf16, #tile.space<l1>>
      %x_2 = tile.l1_to_l0a %x_1[0, 0] valid [16, 16] {subgraph = 0 : i64} : (tensor<16x16xf16, #tile.space<l1>>) -> tensor<16x16xf16, #tile.space<l0a>>
      %w_2 = tile.l1_to_l0b %w_1[0, 0] valid [16, 32] {subgraph = 0 : i64} : (tensor<16x32xf16, #tile.space<l1>>) -> tensor<16x32xf16, #tile.space<l0b>>
      %2 = tile.a_mul_b %x_2, %w_2 {subgraph = 0 : i64} : (tensor<16x16xf16, #tile.space<l0a>>, tensor<16x32xf16, #tile.space<l0b>>) -> tensor<16x32xf32, #tile.space<l0c>>
      %3, %4 = tile.l0c_copy_ub_dual_dst %2 {split = "m", subgraph = 0 : i64} : (tensor<16x32xf32, #tile.space<l0c>>) -> (tensor<8x32xf32, #tile.space<ub>>, tensor<8x32xf32, #tile.space<ub>>)
      %5 = tile.abs %3 {subgraph = 0 : i64} : (tensor<8x32xf32, #tile.space<ub>>) -> tensor<8x32xf32, #tile.space<ub>>
      %6 = tile.cast %5 {subgraph = 0 : i64} : (tensor<8x32xf32, #tile.space<ub>>) -> tensor<8x32xf16, #tile.space<ub>>
      %7 = tile.ub_copy_nd2nz %6 {subgraph = 0 : i64} : (tensor<8x32xf16, #tile.space<ub>>) -> tensor<8x32xf16, #tile.space<ub>>
      %8 = arith.addi %first, %c8 : index
      %9 = tile.abs %4 {subgraph = 0 : i64} : (tensor<8x32xf32, #tile.space<ub>>) -> tensor<8x32xf32, #tile.space<ub>>
      %10 = tile.cast %9 {subgraph = 0 : i64} : (tensor<8x32xf32, #tile.space<ub>>) -> tensor<8x32xf16, #tile.space<ub>>
      %11 = tile.ub_copy_nd2nz %10 {subgraph = 0 : i64} : (tensor<8x32xf16, #tile.space<ub>>) -> tensor<8x32xf16, #tile.space<ub>>
      %12 = tile.ub_copy_l1 %7, %1[0, 0] {subgraph = 0 : i64} : (tensor<8x32xf16, #tile.space<ub>>, tensor<16x32xf16, #tile.space<l1>>) -> tensor<16x32xf16, #tile.space<l1>>
      %13 = tile.ub_copy_l1 %11, %12[8, 0] {subgraph = 0 : i64} : (tensor<8x32xf16, #tile.space<ub>>, tensor<16x32xf16, #tile.space<l1>>) -> tensor<16x32xf16, #tile.space<l1>>
      %v_1 = tile.copy_in %v[0, 0] {subgraph = 0 : i64} : (memref<32x16xf16>) -> tensor<32x16xf16, #tile.space<l1>>
      %14 = tile.l1_to_l0a %13[0, 0] valid [16, 32] {subgraph = 0 : i64} : (tensor<16x32xf16, #tile.space<l1>>) -> tensor<16x32xf16, #tile.space<l0a>>
      %v_2 = tile.l1_to_l0b %v_1[0, 0] valid [32, 16] {subgraph = 0 : i64} : (tensor<32x16xf16, #tile.space<l1>>) -> tensor<32x16xf16, #tile.space<l0b>>
      %15 = tile.a_mul_b %14, %v_2 {subgraph = 0 : i64} : (tensor<16x32xf16, #tile.space<l0a>>, tensor<32x16xf16, #tile.space<l0b>>) -> tensor<16x16xf32, #tile.space<l0c>>
      tile.copy_out %15, %0[%first, 0] {subgraph = 0 : i64} : (tensor<16x16xf32, #tile.space<l0c>>, memref<32x16xf32>) -> ()
    }
    func.return %0 : memref<32x16xf32>
  }
}

