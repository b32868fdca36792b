// Every rank gets the sum of all ranks' x. It runs on any number of ranks:
//   tile-run examples/all_reduce.mlir --ranks 4 --check
!x = tensor<64x512xf32>
!win = memref<64x512xf32>
!sig = memref<8xi32>

func.func @all_reduce(%x: !x) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ranks = tile.group_size : () -> index
  %total = tile.bind_tensor : () -> !win
  %arrived = tile.bind_tensor : () -> !sig

  // Add x to the total of each rank, and then tell that rank.
  scf.for %peer = %c0 to %ranks step %c1 {
    %sent = tile.shmem_put %x, %total[0, 0], %peer {atomic = "add"} : (!x, !win, index) -> !tile.token
    tile.shmem_signal %arrived[0], %peer after [%sent] {atomic = "add"} : (!sig, index) -> ()
  }

  %me = tile.rank : () -> index
  %ready = tile.shmem_wait_until %arrived[0], %ranks : (!sig, index) -> !tile.token
  %sum = tile.shmem_get %total[0, 0], %me after [%ready] : (!win, index) -> !x
  func.return %sum : !x
}
