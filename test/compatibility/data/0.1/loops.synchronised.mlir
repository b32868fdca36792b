builtin.module attributes {tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @loops(%x: memref<4x8xf32>) -> memref<4x8xf32> attributes {tile.vector_work = 4.000000e+00 : f64} {
    %c2 = arith.constant 2 : index
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %0 = memref.alloc() : memref<4x8xf32>
    tile.call @loops_leaf0(%x, %0) reads [%x] writes [%0] {subgraph = 0 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 1, 2, 4, 6>, reading_ops = 4 : i64}]} : (memref<4x8xf32>, memref<4x8xf32>) -> ()
    %1 = memref.alloc() : memref<4x8xf32>
    scf.for %i = %c0 to %c3 step %c1 {
      %2 = arith.floordivsi %i, %c2 : index
      %3 = arith.muli %2, %c2 : index
      %4 = arith.subi %i, %3 : index
      %5 = arith.cmpi eq, %4, %c0 : index
      %6 = arith.select %5, %c1, %c0 : index
      %7 = arith.cmpi ne, %6, %c0 : index
      scf.if %7 {
        %8 = memref.alloc() : memref<8xf32>
        %9 = tile.reshape %8 : (memref<8xf32>) -> memref<1x8xf32>
        %10 = memref.alloc() : memref<4x8xf32>
        tile.call @loops_leaf1(%8, %0, %10, %1) reads [%8, %0, %10] writes [%8, %10, %1] {subgraph = 1 : i64, core = "AIV", parameters = [{name = "workspace0", class = "workspace", access = "read_write"}, {name = "incast0", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 0, 3, 6>}, {name = "workspace1", class = "workspace", access = "read_write"}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 3>, reading_ops = 1 : i64}]} : (memref<8xf32>, memref<4x8xf32>, memref<4x8xf32>, memref<4x8xf32>) -> ()
      } else {
        %11 = memref.alloc() : memref<4x8xf32>
        tile.call @loops_leaf2(%0, %11, %1) reads [%0, %11] writes [%11, %1] {subgraph = 2 : i64, core = "AIV", parameters = [{name = "incast0", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 0, 3, 6>}, {name = "workspace0", class = "workspace", access = "read_write"}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 3>, reading_ops = 1 : i64}]} : (memref<4x8xf32>, memref<4x8xf32>, memref<4x8xf32>) -> ()
      }
      tile.call @loops_leaf0(%1, %0) reads [%1] writes [%0] {subgraph = 3 : i64, core = "AIV", parameters = [{name = "incast0", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 1, 2>}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 1, 2, 4, 6>, reading_ops = 4 : i64}]} : (memref<4x8xf32>, memref<4x8xf32>) -> ()
    }
    %12 = memref.alloc() : memref<4x8xf32>
    tile.call @loops_leaf0(%0, %12) reads [%0] writes [%12] {subgraph = 4 : i64, core = "AIV", parameters = [{name = "incast0", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 0, 3, 6>}, {name = "tensor0", class = "tensor", location = 0 : i64, access = "write"}]} : (memref<4x8xf32>, memref<4x8xf32>) -> ()
    scf.while () : () -> () {
      %13 = memref.alloc() : memref<1x1xi32>
      tile.call @loops_leaf5(%12, %13) reads [%12] writes [%13] {subgraph = 5 : i64, core = "AIV", parameters = [{name = "tensor0", class = "tensor", location = 0 : i64, access = "read"}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64>, reading_ops = 1 : i64}]} : (memref<4x8xf32>, memref<1x1xi32>) -> ()
      %14 = tile.get_data %13[0, 0] : (memref<1x1xi32>) -> index
      %15 = arith.cmpi ne, %14, %c0 : index
      scf.condition(%15)
    } do {
      tile.call @loops_leaf6(%12, %0) reads [%12, %0] writes [%12, %0] {subgraph = 6 : i64, core = "AIV", parameters = [{name = "tensor0", class = "tensor", location = 0 : i64, access = "read_write"}, {name = "outcast0", class = "outcast", location = 536870912 : i64, access = "read_write", writers = array<i64: 0, 3>, readers = array<i64: 1, 2, 4>, reading_ops = 3 : i64}]} : (memref<4x8xf32>, memref<4x8xf32>) -> ()
      scf.yield
    }
    func.return %12 : memref<4x8xf32>
  }
  func.func private @loops_leaf0(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg1: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 0 : i64} {
    %x_1 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%x size [4, 8]) outs(%x_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%x_1) outs(%arg1 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @loops_leaf1(%arg0: memref<8xf32>, %arg1: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg2: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg3: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 1 : i64} {
    %c0 = arith.constant 0 : index
    %0 = npu.buffer {address = 256 : i64} : memref<8xf32, #tile.space<ub>>
    npu.vector range outs(%0) scalar(%c0) {start = 0 : i64, step = 1 : i64} : (memref<8xf32, #tile.space<ub>>, index)
    npu.set_flag <S, MTE3, 0>
    npu.wait_flag <S, MTE3, 0>
    npu.copy copy_out ins(%0) outs(%arg0) : (memref<8xf32, #tile.space<ub>>, memref<8xf32>)
    npu.set_flag <MTE3, MTE2, 0>
    %1 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%arg1 size [4, 8]) outs(%1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    %2 = tile.reshape %arg0 : (memref<8xf32>) -> memref<1x8xf32>
    %3 = npu.buffer {address = 288 : i64} : memref<1x8xf32, #tile.space<ub>>
    npu.wait_flag <MTE3, MTE2, 0>
    npu.copy copy_in ins(%2) outs(%3) : (memref<1x8xf32>, memref<1x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector add ins(%1, %3) outs(%1) : (memref<4x8xf32, #tile.space<ub>>, memref<1x8xf32, #tile.space<ub>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <V, MTE3, 0>
    npu.wait_flag <V, MTE3, 0>
    npu.copy copy_out ins(%1) outs(%arg2 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    npu.set_flag <MTE3, MTE2, 0>
    %4 = npu.buffer {address = 128 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.wait_flag <MTE3, MTE2, 0>
    npu.copy copy_in ins(%arg2 size [4, 8]) outs(%4) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%4) outs(%arg3 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @loops_leaf2(%arg0: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg1: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg2: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 2 : i64} {
    %0 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%arg0 size [4, 8]) outs(%0) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector subs ins(%0) outs(%0) {scalar = 1.000000e+00 : f64} : (memref<4x8xf32, #tile.space<ub>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <V, MTE3, 0>
    npu.wait_flag <V, MTE3, 0>
    npu.copy copy_out ins(%0) outs(%arg1 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    npu.set_flag <MTE3, MTE2, 0>
    %1 = npu.buffer {address = 128 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.wait_flag <MTE3, MTE2, 0>
    npu.copy copy_in ins(%arg1 size [4, 8]) outs(%1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%1) outs(%arg2 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @loops_leaf5(%arg0: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg1: memref<?x?xi32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 3 : i64} {
    %0 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%arg0 size [4, 8]) outs(%0) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, V, 0>
    %1 = npu.buffer {address = 128 : i64} : memref<4x1xf32, #tile.space<ub>>
    %scratch = npu.buffer {address = 256 : i64} : memref<64xui8, #tile.space<ub>>
    npu.wait_flag <MTE2, V, 0>
    npu.vector rowmax_single ins(%0) outs(%1) scratch(%scratch) {axis = 1 : i64} : (memref<4x8xf32, #tile.space<ub>>, memref<4x1xf32, #tile.space<ub>>, memref<64xui8, #tile.space<ub>>)
    %2 = npu.buffer {address = 0 : i64} : memref<1x1xf32, #tile.space<ub>>
    npu.barrier <V>
    npu.vector rowmaxline ins(%1) outs(%2) {axis = 0 : i64} : (memref<4x1xf32, #tile.space<ub>>, memref<1x1xf32, #tile.space<ub>>)
    %3 = npu.buffer {address = 32 : i64} : memref<1x1xi1, #tile.space<ub>>
    %scratch_1 = npu.buffer {address = 64 : i64} : memref<32xui8, #tile.space<ub>>
    npu.barrier <V>
    npu.vector cmps ins(%2) outs(%3) scratch(%scratch_1) {predicate = "gt", scalar = 1.000000e+00 : f64} : (memref<1x1xf32, #tile.space<ub>>, memref<1x1xi1, #tile.space<ub>>, memref<32xui8, #tile.space<ub>>)
    %4 = npu.buffer {address = 0 : i64} : memref<1x1xi32, #tile.space<ub>>
    %scratch_2 = npu.buffer {address = 64 : i64} : memref<32xui8, #tile.space<ub>>
    npu.barrier <V>
    npu.vector where_ss ins(%3) outs(%4) scratch(%scratch_2) {true_value = 1 : i64, false_value = 0 : i64} : (memref<1x1xi1, #tile.space<ub>>, memref<1x1xi32, #tile.space<ub>>, memref<32xui8, #tile.space<ub>>)
    npu.set_flag <V, MTE3, 0>
    npu.wait_flag <V, MTE3, 0>
    npu.copy copy_out ins(%4) outs(%arg1 size [1, 1]) : (memref<1x1xi32, #tile.space<ub>>, memref<?x?xi32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @loops_leaf6(%arg0: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg1: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 4 : i64} {
    %0 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%arg0 size [4, 8]) outs(%0) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector divs ins(%0) outs(%0) {scalar = 2.000000e+00 : f64} : (memref<4x8xf32, #tile.space<ub>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <V, MTE3, 0>
    npu.wait_flag <V, MTE3, 0>
    npu.copy copy_out ins(%0) outs(%arg1 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    npu.set_flag <MTE3, MTE2, 0>
    %1 = npu.buffer {address = 128 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.wait_flag <MTE3, MTE2, 0>
    npu.copy copy_in ins(%arg1 size [4, 8]) outs(%1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%1) outs(%arg0 size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
}

