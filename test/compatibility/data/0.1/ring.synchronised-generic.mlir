"builtin.module"() ({
  "func.func"() <{sym_name = "ring", function_type = (memref<4x8xf32>) -> memref<4x8xf32>}> ({
  ^bb0(%x: memref<4x8xf32> loc(unknown)):
    %size = "tile.group_size"() : () -> index loc("ring.mlir":7:11)
    %me = "tile.rank"() : () -> index loc("ring.mlir":6:9)
    %one = "arith.constant"() <{value = 1 : index}> : () -> index loc("ring.mlir":5:10)
    %after = "arith.addi"(%me, %one) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index loc("ring.mlir":8:12)
    %next = "arith.remsi"(%after, %size) : (index, index) -> index loc("ring.mlir":9:11)
    %box = "tile.bind_tensor"() : () -> memref<4x8xf32> loc("ring.mlir":10:10)
    %arrived = "tile.bind_tensor"() : () -> memref<8xi32> loc("ring.mlir":11:14)
    %box_1 = "tile.shmem_get"(%box, %next) {inplace = true} : (memref<4x8xf32>, index) -> memref<4x8xf32> loc("ring.mlir":12:11)
    %sent = "tile.call"(%x, %box_1) {subgraph = 2 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "box", class = "tensor", location = 1 : i64, access = "write"}], callee = @ring_leaf2, static_indices = [array<i64: 0, 0>, array<i64>, array<i64>, array<i64: 1, 1>, array<i64>, array<i64>], successors = array<i64: 0>, predecessor_count = 0 : i64} : (memref<4x8xf32>, memref<4x8xf32>) -> !tile.token loc("ring.mlir":12:11)
    "tile.call"(%arrived, %next, %sent) {subgraph = 0 : i64, core = "AIV", parameters = [{name = "arrived", class = "tensor", location = 0 : i64, access = "write"}], callee = @ring_leaf0, static_indices = [array<i64: 0, 1>, array<i64: 0>, array<i64: 1>], successors = array<i64: 1>, predecessor_count = 1 : i64} : (memref<8xi32>, index, !tile.token) -> () loc("ring.mlir":13:3)
    %ready = "tile.call"(%arrived) {subgraph = 1 : i64, core = "AICPU", parameters = [{name = "arrived", class = "tensor", location = 0 : i64, access = "write"}], callee = @ring_leaf1, static_indices = [array<i64: 0, 1>, array<i64: 0>, array<i64: 1>], successors = array<i64: 3>, predecessor_count = 1 : i64} : (memref<8xi32>) -> !tile.token loc("ring.mlir":14:12)
    %box_2 = "tile.shmem_get"(%box, %me) {inplace = true} : (memref<4x8xf32>, index) -> memref<4x8xf32> loc("ring.mlir":15:10)
    %got = "memref.alloc"() <{operandSegmentSizes = array<i32: 0, 0>}> : () -> memref<4x8xf32> loc("ring.mlir":15:10)
    "tile.call"(%box_2, %got, %ready) {subgraph = 3 : i64, core = "AIV", parameters = [{name = "box", class = "tensor", location = 0 : i64, access = "read"}, {name = "got", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 4>, reading_ops = 1 : i64}], callee = @ring_leaf3, static_indices = [array<i64: 0, 0>, array<i64>, array<i64>, array<i64: 1, 1>, array<i64>, array<i64>], successors = array<i64: 4>, predecessor_count = 1 : i64} : (memref<4x8xf32>, memref<4x8xf32>, !tile.token) -> () loc("ring.mlir":15:10)
    %sum = "memref.alloc"() <{operandSegmentSizes = array<i32: 0, 0>}> : () -> memref<4x8xf32> loc("ring.mlir":16:10)
    "tile.call"(%x, %got, %sum) {subgraph = 4 : i64, core = "AIV", parameters = [{name = "x", class = "tensor", location = 0 : i64, access = "read"}, {name = "got", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 3>}, {name = "sum", class = "tensor", location = 1 : i64, access = "write"}], callee = @ring_leaf4, static_indices = [array<i64: 0, 0>, array<i64>, array<i64>, array<i64: 1, 0>, array<i64>, array<i64>, array<i64: 2, 1>, array<i64>, array<i64>], successors = array<i64>, predecessor_count = 1 : i64} : (memref<4x8xf32>, memref<4x8xf32>, memref<4x8xf32>) -> () loc("ring.mlir":16:10)
    "func.return"(%sum) : (memref<4x8xf32>) -> () loc("ring.mlir":17:3)
  }) {tile.vector_work = 1.000000e+00 : f64, tile.ready = {AIV = array<i64: 2>}} : () -> () loc("ring.mlir":4:1)
  "func.func"() <{sym_name = "ring_leaf2", function_type = (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> (), sym_visibility = "private"}> ({
  ^bb0(%x: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown), %box: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown)):
    %x_1 = "npu.buffer"() {address = 0 : i64} : () -> memref<4x8xf32, "ub"> loc("ring.mlir":12:11)
    "npu.copy"(%x, %x_1) {opcode = "copy_in", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, "ub">) -> () loc("ring.mlir":12:11)
    "npu.set_flag"() {src_pipe = "MTE2", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":12:11)
    "npu.wait_flag"() {src_pipe = "MTE2", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":12:11)
    "npu.copy"(%x_1, %box) {opcode = "copy_out", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<4x8xf32, "ub">, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> () loc("ring.mlir":12:11)
    "func.return"() : () -> () loc("ring.mlir":12:11)
  }) {tile.program_id = 0 : i64} : () -> () loc("ring.mlir":12:11)
  "func.func"() <{sym_name = "ring_leaf0", function_type = (memref<?xi32, strided<[?], offset: ?>>, index) -> (), sym_visibility = "private"}> ({
  ^bb0(%arrived: memref<?xi32, strided<[?], offset: ?>> loc(unknown), %next: index loc(unknown)):
    "tile.shmem_signal"(%arrived, %next) {atomic = "add", static_indices = [array<i64>, array<i64: 0>]} : (memref<?xi32, strided<[?], offset: ?>>, index) -> () loc("ring.mlir":13:3)
    "func.return"() : () -> () loc("ring.mlir":13:3)
  }) {tile.program_id = 1 : i64} : () -> () loc("ring.mlir":13:3)
  "func.func"() <{sym_name = "ring_leaf1", function_type = (memref<?xi32, strided<[?], offset: ?>>) -> (), sym_visibility = "private"}> ({
  ^bb0(%arrived: memref<?xi32, strided<[?], offset: ?>> loc(unknown)):
    "tile.shmem_wait_until"(%arrived) {expected = 1 : i64, static_indices = [array<i64>, array<i64: 0>]} : (memref<?xi32, strided<[?], offset: ?>>) -> () loc("ring.mlir":14:12)
    "func.return"() : () -> () loc("ring.mlir":14:12)
  }) {tile.program_id = 2 : i64} : () -> () loc("ring.mlir":14:12)
  "func.func"() <{sym_name = "ring_leaf3", function_type = (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> (), sym_visibility = "private"}> ({
  ^bb0(%box: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown), %got: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown)):
    %got_1 = "npu.buffer"() {address = 0 : i64} : () -> memref<4x8xf32, "ub"> loc("ring.mlir":15:10)
    "npu.copy"(%box, %got_1) {opcode = "copy_in", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, "ub">) -> () loc("ring.mlir":15:10)
    "npu.set_flag"() {src_pipe = "MTE2", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":15:10)
    "npu.wait_flag"() {src_pipe = "MTE2", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":15:10)
    "npu.copy"(%got_1, %got) {opcode = "copy_out", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<4x8xf32, "ub">, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> () loc("ring.mlir":15:10)
    "func.return"() : () -> () loc("ring.mlir":15:10)
  }) {tile.program_id = 3 : i64} : () -> () loc("ring.mlir":15:10)
  "func.func"() <{sym_name = "ring_leaf4", function_type = (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> (), sym_visibility = "private"}> ({
  ^bb0(%x: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown), %got: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown), %sum: memref<?x?xf32, strided<[?, ?], offset: ?>> loc(unknown)):
    %x_1 = "npu.buffer"() {address = 0 : i64} : () -> memref<4x8xf32, "ub"> loc("ring.mlir":16:10)
    "npu.copy"(%x, %x_1) {opcode = "copy_in", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, "ub">) -> () loc("ring.mlir":16:10)
    %got_1 = "npu.buffer"() {address = 128 : i64} : () -> memref<4x8xf32, "ub"> loc("ring.mlir":16:10)
    "npu.copy"(%got, %got_1) {opcode = "copy_in", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<?x?xf32, strided<[?, ?], offset: ?>>, memref<4x8xf32, "ub">) -> () loc("ring.mlir":16:10)
    "npu.set_flag"() {src_pipe = "MTE2", dst_pipe = "V", event_id = 0 : i64} : () -> () loc("ring.mlir":16:10)
    "npu.wait_flag"() {src_pipe = "MTE2", dst_pipe = "V", event_id = 0 : i64} : () -> () loc("ring.mlir":16:10)
    "npu.vector"(%x_1, %got_1, %x_1) {opcode = "add", counts = array<i64: 2, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<4x8xf32, "ub">, memref<4x8xf32, "ub">, memref<4x8xf32, "ub">) -> () loc("ring.mlir":16:10)
    "npu.set_flag"() {src_pipe = "V", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":16:10)
    "npu.wait_flag"() {src_pipe = "V", dst_pipe = "MTE3", event_id = 0 : i64} : () -> () loc("ring.mlir":16:10)
    "npu.copy"(%x_1, %sum) {opcode = "copy_out", counts = array<i64: 1, 1, 0>, static_indices = [array<i64: 0, 0>, array<i64: 4, 8>, array<i64: 0, 0>, array<i64: 4, 8>]} : (memref<4x8xf32, "ub">, memref<?x?xf32, strided<[?, ?], offset: ?>>) -> () loc("ring.mlir":16:10)
    "func.return"() : () -> () loc("ring.mlir":16:10)
  }) {tile.program_id = 4 : i64} : () -> () loc("ring.mlir":16:10)
}) {tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} : () -> () loc("ring.mlir":1:1)

