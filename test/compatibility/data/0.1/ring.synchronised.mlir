builtin.module attributes {tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @ring(%x: memref<4x8xf32>) -> memref<4x8xf32> attributes {tile.vector_work = 1.000000e+00 : f64, tile.ready = {AIV = array<i64: 2>}} {
    %size = tile.group_size : () -> index
    %me = tile.rank : () -> index
    %one = arith.constant 1 : index
    %after = arith.addi %me, %one : index
    %next = arith.remsi %after, %size : index
    %box = tile.bind_tensor : () -> memref<4x8xf32>
    %arrived = tile.bind_tensor : () -> memref<8xi32>
    %box_1 = tile.shmem_get %box, %next {inplace = true} : (memref<4x8xf32>, index) -> memref<4x8xf32>
    %sent = tile.call @ring_leaf2(%x, %box_1) reads [%x] writes [%box_1] {subgraph = 2 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "box", class = "tensor", location = 1 : i64, access = "write"}], successors = array<i64: 0>, predecessor_count = 0 : i64} : (memref<4x8xf32>, memref<4x8xf32>) -> !tile.token
    tile.call @ring_leaf0(%arrived, %next) writes [%arrived[0] size [1]] after [%sent] {subgraph = 0 : i64, core = "AIV", parameters = [{name = "arrived", class = "tensor", location = 0 : i64, access = "write"}], successors = array<i64: 1>, predecessor_count = 1 : i64} : (memref<8xi32>, index) -> ()
    %ready = tile.call @ring_leaf1(%arrived) writes [%arrived[0] size [1]] {subgraph = 1 : i64, core = "AICPU", parameters = [{name = "arrived", class = "tensor", location = 0 : i64, access = "write"}], successors = array<i64: 3>, predecessor_count = 1 : i64} : (memref<8xi32>) -> !tile.token
    %box_2 = tile.shmem_get %box, %me {inplace = true} : (memref<4x8xf32>, index) -> memref<4x8xf32>
    %got = memref.alloc() : memref<4x8xf32>
    tile.call @ring_leaf3(%box_2, %got) reads [%box_2] writes [%got] after [%ready] {subgraph = 3 : i64, core = "AIV", parameters = [{name = "box", class = "tensor", location = 0 : i64, access = "read"}, {name = "got", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 4>, reading_ops = 1 : i64}], successors = array<i64: 4>, predecessor_count = 1 : i64} : (memref<4x8xf32>, memref<4x8xf32>) -> ()
    %sum = memref.alloc() : memref<4x8xf32>
    tile.call @ring_leaf4(%x, %got, %sum) reads [%x, %got] writes [%sum] {subgraph = 4 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "got", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 3>}, {name = "sum", class = "tensor", location = 1 : i64, access = "write"}], successors = array<i64>, predecessor_count = 1 : i64} : (memref<4x8xf32>, memref<4x8xf32>, memref<4x8xf32>) -> ()
    func.return %sum : memref<4x8xf32>
  }
  func.func private @ring_leaf2(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %box: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 0 : i64} {
    %x_1 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%x size [4, 8]) outs(%x_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%x_1) outs(%box size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @ring_leaf0(%arrived: memref<?xi32, strided<[?], offset: ?>>, %next: index) attributes {tile.program_id = 1 : i64} {
    tile.shmem_signal %arrived[0], %next {atomic = "add"} : (memref<?xi32, strided<[?], offset: ?>>, index) -> ()
    func.return
  }
  func.func private @ring_leaf1(%arrived: memref<?xi32, strided<[?], offset: ?>>) attributes {tile.program_id = 2 : i64} {
    tile.shmem_wait_until %arrived[0] {expected = 1 : i64} : (memref<?xi32, strided<[?], offset: ?>>) -> ()
    func.return
  }
  func.func private @ring_leaf3(%box: memref<?x?xf32, strided<[?, ?], offset: ?>>, %got: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 3 : i64} {
    %got_1 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%box size [4, 8]) outs(%got_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, MTE3, 0>
    npu.wait_flag <MTE2, MTE3, 0>
    npu.copy copy_out ins(%got_1) outs(%got size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
  func.func private @ring_leaf4(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %got: memref<?x?xf32, strided<[?, ?], offset: ?>>, %sum: memref<?x?xf32, strided<[?, ?], offset: ?>>) attributes {tile.program_id = 4 : i64} {
    %x_1 = npu.buffer {address = 0 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%x size [4, 8]) outs(%x_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    %got_1 = npu.buffer {address = 128 : i64} : memref<4x8xf32, #tile.space<ub>>
    npu.copy copy_in ins(%got size [4, 8]) outs(%got_1) : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector add ins(%x_1, %got_1) outs(%x_1) : (memref<4x8xf32, #tile.space<ub>>, memref<4x8xf32, #tile.space<ub>>, memref<4x8xf32, #tile.space<ub>>)
    npu.set_flag <V, MTE3, 0>
    npu.wait_flag <V, MTE3, 0>
    npu.copy copy_out ins(%x_1) outs(%sum size [4, 8]) : (memref<4x8xf32, #tile.space<ub>>, memref<?x?xf32, strided<[?, ?], offset: ?>>)
    func.return
  }
}

