builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @softmax(%x: tensor<?x40xf32>) -> tensor<?x40xf32> {
    %0 = tile.rowmax_single %x : (tensor<?x40xf32>) -> tensor<?x1xf32>
    %1 = tile.sub %x, %0 : (tensor<?x40xf32>, tensor<?x1xf32>) -> tensor<?x40xf32>
    %2 = tile.exp %1 : (tensor<?x40xf32>) -> tensor<?x40xf32>
    %3 = tile.rowsum_single %2 : (tensor<?x40xf32>) -> tensor<?x1xf32>
    %4 = tile.div %2, %3 : (tensor<?x40xf32>, tensor<?x1xf32>) -> tensor<?x40xf32>
    func.return %4 : tensor<?x40xf32>
  }
}

