builtin.module attributes {tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled"]} {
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
    %c12 = arith.constant 12 : index
    %c4 = arith.constant 4 : index
    %c0 = arith.constant 0 : index
    %x_1 = npu.buffer {slot = 0 : i64} : memref<4x40xf32, #tile.space<ub>>
    %x_2 = npu.buffer {slot = 1 : i64} : memref<4x40xf32, #tile.space<ub>>
    %x_3 = npu.buffer {slot = 2 : i64} : memref<4x40xf32, #tile.space<ub>>
    %0 = npu.buffer {slot = 0 : i64} : memref<4x40xf32, #tile.space<ub>>
    %1 = npu.buffer {slot = 1 : i64} : memref<4x40xf32, #tile.space<ub>>
    %2 = npu.buffer {slot = 2 : i64} : memref<4x40xf32, #tile.space<ub>>
    scf.for %i = %c0 to %arg2 step %c12 {
      %3 = arith.subi %arg2, %i : index
      %4 = arith.minsi %3, %c4 : index
      %5 = arith.addi %first, %i : index
      npu.copy copy_in ins(%x[%5, 0] size [%4, 40]) outs(%x_1 size [%4, 40]) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x40xf32, #tile.space<ub>>)
      %6 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
      %scratch = npu.buffer : memref<320xui8, #tile.space<ub>>
      npu.vector rowmax_single ins(%x_1 size [%4, 40]) outs(%6 size [%4, 1]) scratch(%scratch) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
      %7 = npu.buffer : memref<4x40xf32, #tile.space<ub>>
      npu.vector sub ins(%x_1 size [%4, 40], %6 size [%4, 1]) outs(%7 size [%4, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
      npu.vector exp ins(%7 size [%4, 40]) outs(%7 size [%4, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
      %8 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
      %scratch_1 = npu.buffer : memref<320xui8, #tile.space<ub>>
      npu.vector rowsum_single ins(%7 size [%4, 40]) outs(%8 size [%4, 1]) scratch(%scratch_1) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
      npu.vector div ins(%7 size [%4, 40], %8 size [%4, 1]) outs(%0 size [%4, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
      npu.copy copy_out ins(%0 size [%4, 40]) outs(%arg1[%5, 0] size [%4, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
      %i_1 = arith.addi %i, %c4 : index
      %9 = arith.cmpi slt, %i_1, %arg2 : index
      scf.if %9 {
        %10 = arith.subi %arg2, %i_1 : index
        %11 = arith.minsi %10, %c4 : index
        %12 = arith.addi %first, %i_1 : index
        npu.copy copy_in ins(%x[%12, 0] size [%11, 40]) outs(%x_2 size [%11, 40]) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x40xf32, #tile.space<ub>>)
        %13 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
        %scratch_2 = npu.buffer : memref<320xui8, #tile.space<ub>>
        npu.vector rowmax_single ins(%x_2 size [%11, 40]) outs(%13 size [%11, 1]) scratch(%scratch_2) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
        %14 = npu.buffer : memref<4x40xf32, #tile.space<ub>>
        npu.vector sub ins(%x_2 size [%11, 40], %13 size [%11, 1]) outs(%14 size [%11, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        npu.vector exp ins(%14 size [%11, 40]) outs(%14 size [%11, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        %15 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
        %scratch_3 = npu.buffer : memref<320xui8, #tile.space<ub>>
        npu.vector rowsum_single ins(%14 size [%11, 40]) outs(%15 size [%11, 1]) scratch(%scratch_3) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
        npu.vector div ins(%14 size [%11, 40], %15 size [%11, 1]) outs(%1 size [%11, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        npu.copy copy_out ins(%1 size [%11, 40]) outs(%arg1[%12, 0] size [%11, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
      }
      %i_2 = arith.addi %i_1, %c4 : index
      %16 = arith.cmpi slt, %i_2, %arg2 : index
      scf.if %16 {
        %17 = arith.subi %arg2, %i_2 : index
        %18 = arith.minsi %17, %c4 : index
        %19 = arith.addi %first, %i_2 : index
        npu.copy copy_in ins(%x[%19, 0] size [%18, 40]) outs(%x_3 size [%18, 40]) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x40xf32, #tile.space<ub>>)
        %20 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
        %scratch_4 = npu.buffer : memref<320xui8, #tile.space<ub>>
        npu.vector rowmax_single ins(%x_3 size [%18, 40]) outs(%20 size [%18, 1]) scratch(%scratch_4) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
        %21 = npu.buffer : memref<4x40xf32, #tile.space<ub>>
        npu.vector sub ins(%x_3 size [%18, 40], %20 size [%18, 1]) outs(%21 size [%18, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        npu.vector exp ins(%21 size [%18, 40]) outs(%21 size [%18, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        %22 = npu.buffer : memref<4x1xf32, #tile.space<ub>>
        %scratch_5 = npu.buffer : memref<320xui8, #tile.space<ub>>
        npu.vector rowsum_single ins(%21 size [%18, 40]) outs(%22 size [%18, 1]) scratch(%scratch_5) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<320xui8, #tile.space<ub>>)
        npu.vector div ins(%21 size [%18, 40], %22 size [%18, 1]) outs(%2 size [%18, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<4x40xf32, #tile.space<ub>>)
        npu.copy copy_out ins(%2 size [%18, 40]) outs(%arg1[%19, 0] size [%18, 40]) : (memref<4x40xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
      }
    }
    func.return
  }
}

