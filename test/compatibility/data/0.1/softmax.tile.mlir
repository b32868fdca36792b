builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @softmax(%x: memref<?x40xf32>) -> memref<?x40xf32> {
    %c0 = arith.constant 0 : index
    %c191 = arith.constant 191 : index
    %c192 = arith.constant 192 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %0 = memref.dim %x, %c0 : memref<?x40xf32>
    %1 = memref.alloc(%0) : memref<?x40xf32>
    %2 = arith.addi %0, %c191 : index
    %3 = arith.divsi %2, %c192 : index
    %4 = arith.maxsi %3, %c1 : index
    %5 = arith.muli %4, %c4 : index
    scf.for %first = %c0 to %0 step %5 {
      %6 = arith.subi %0, %first : index
      %7 = arith.minsi %6, %5 : index
      scf.for %i = %c0 to %7 step %c4 {
        %8 = arith.subi %7, %i : index
        %9 = arith.minsi %8, %c4 : index
        %10 = arith.addi %first, %i : index
        %x_1 = tile.copy_in %x[%10, 0] valid [%9, 40] : (memref<?x40xf32>) -> tensor<4x40xf32, #tile.space<ub>>
        %11 = tile.rowmax_single %x_1 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x1xf32, #tile.space<ub>>
        %12 = tile.sub %x_1, %11 : (tensor<4x40xf32, #tile.space<ub>>, tensor<4x1xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
        %13 = tile.exp %12 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
        %14 = tile.rowsum_single %13 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x1xf32, #tile.space<ub>>
        %15 = tile.div %13, %14 : (tensor<4x40xf32, #tile.space<ub>>, tensor<4x1xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
        tile.copy_out %15, %1[%10, 0] valid [%9, 40] : (tensor<4x40xf32, #tile.space<ub>>, memref<?x40xf32>) -> ()
      } {subgraph = 0 : i64}
    }
    func.return %1 : memref<?x40xf32>
  }
}

