builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @ring(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
    %one = arith.constant 1 : index
    %me = tile.rank : () -> index
    %size = tile.group_size : () -> index
    %after = arith.addi %me, %one : index
    %next = arith.remsi %after, %size : index
    %box = tile.bind_tensor : () -> memref<4x8xf32>
    %arrived = tile.bind_tensor : () -> memref<8xi32>
    %sent = tile.shmem_put %x, %box[0, 0], %next : (tensor<4x8xf32>, memref<4x8xf32>, index) -> !tile.token
    tile.shmem_signal %arrived[0], %next after [%sent] {atomic = "add"} : (memref<8xi32>, index) -> ()
    %ready = tile.shmem_wait_until %arrived[0] {expected = 1 : i64} : (memref<8xi32>) -> !tile.token
    %got = tile.shmem_get %box[0, 0], %me after [%ready] : (memref<4x8xf32>, index) -> tensor<4x8xf32>
    %sum = tile.add %x, %got : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
    func.return %sum : tensor<4x8xf32>
  }
}

