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
      tile.call @softmax_leaf0(%x, %1, %7, %first) reads [%x[%first, 0] size [%7, 40]] writes [%1[%first, 0] size [%7, 40]] {subgraph = 0 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "tensor1", class = "tensor", location = 1 : i64, access = "write"}]} : (memref<?x40xf32>, memref<?x40xf32>, index, index) -> ()
    }
    func.return %1 : memref<?x40xf32>
  }
  func.func private @softmax_leaf0(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg1: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg2: index, %first: index) attributes {tile.program_id = 0 : i64} {
    %c0 = arith.constant 0 : index
    %c4 = arith.constant 4 : index
    scf.for %i = %c0 to %arg2 step %c4 {
      %0 = arith.subi %arg2, %i : index
      %1 = arith.minsi %0, %c4 : index
      %2 = arith.addi %first, %i : index
      %x_1 = tile.copy_in %x[%2, 0] valid [%1, 40] : (memref<?x?xf32, strided<[?, ?], offset: ?>>) -> tensor<4x40xf32, #tile.space<ub>>
      %3 = tile.rowmax_single %x_1 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x1xf32, #tile.space<ub>>
      %4 = tile.sub %x_1, %3 : (tensor<4x40xf32, #tile.space<ub>>, tensor<4x1xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
      %5 = tile.exp %4 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
      %6 = tile.rowsum_single %5 : (tensor<4x40xf32, #tile.space<ub>>) -> tensor<4x1xf32, #tile.space<ub>>
      %7 = tile.div %5, %6 : (tensor<4x40xf32, #tile.space<ub>>, tensor<4x1xf32, #tile.space<ub>>) -> tensor<4x40xf32, #tile.space<ub>>
      tile.copy_out %7, %arg1[%2, 0] valid [%1, 40] : (tensor<4x40xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> ()
    }
    func.return
  }
}

