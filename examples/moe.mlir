// A mixture-of-experts layer on up to 8 ranks, each with 16 tokens and 2 experts:
//   tile-run examples/moe.mlir --ranks 4 --check
// Each token goes to its 2 best experts, and gets back the sum of their results, weighted by a
// softmax of their scores. An expert is relu(x @ up) @ down.
!x = tensor<16x64xbf16>
!scores = tensor<16x16xf32>
!pair = tensor<16x2xf32>
!ids = tensor<16x2xi32>
!counts = tensor<2xi32>
!tokens = tensor<256x64xbf16>
!rows = tensor<?x64xbf16>
!info = tensor<256x3xi32>
!data = memref<8x2x16x80xbf16>  // [source rank, expert, slot]: a token, and room for 3 i32
!flag = memref<2x8x2xi32>       // [expert, source rank]: ready, count
!buf = memref<32x64xbf16>
!sig = memref<16x8xi32>

func.func @moe(%x: !x, %gate: tensor<64x16xbf16>, %up: tensor<2x64x128xbf16>, %down: tensor<2x128x64xbf16>) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %data = tile.bind_tensor : () -> !data
  %flag = tile.bind_tensor : () -> !flag
  %buf = tile.bind_tensor : () -> !buf
  %sig = tile.bind_tensor : () -> !sig

  // Gate. With fewer than 8 ranks, the last columns have no expert and are masked.
  %ranks = tile.group_size : () -> index
  %experts = arith.muli %ranks, %c2 : index
  %columns = tile.range {start = -1, step = -1} : () -> tensor<16xf32>
  %spare = tile.adds %columns, %experts : (tensor<16xf32>, index) -> tensor<16xf32>
  %beyond = tile.mins %spare {scalar = 0.0} : (tensor<16xf32>) -> tensor<16xf32>
  %far = tile.muls %beyond {scalar = 1.0e30} : (tensor<16xf32>) -> tensor<16xf32>
  %mask = tile.reshape %far : (tensor<16xf32>) -> tensor<1x16xf32>
  %scores = tile.a_mul_b %x, %gate : (!x, tensor<64x16xbf16>) -> !scores
  %masked = tile.add %scores, %mask : (!scores, tensor<1x16xf32>) -> !scores

  // Top-k
  %best, %ids = tile.topk %masked {k = 2, descending = true} : (!scores) -> (!pair, !ids)
  %peak = tile.rowmax_single %best : (!pair) -> tensor<16x1xf32>
  %shifted = tile.sub %best, %peak : (!pair, tensor<16x1xf32>) -> !pair
  %powers = tile.exp %shifted : (!pair) -> !pair
  %total = tile.rowsum_single %powers : (!pair) -> tensor<16x1xf32>
  %weights = tile.div %powers, %total : (!pair, tensor<16x1xf32>) -> !pair

  // Dispatch
  %sent = tile.send_to_routing_expert %x, %data, %ids : (!x, !data, !ids) -> !tile.token
  tile.dispatch_set_flag %ids, %flag after [%sent] : (!ids, !flag) -> ()
  %counts = tile.ffn_sched %flag : (!flag) -> !counts
  %tokens, %unused = tile.ffn_batching %data, %flag, %counts : (!data, !flag, !counts) -> (!tokens, !counts)
  %info = tile.ffn_combineinfo %data, %flag, %counts : (!data, !flag, !counts) -> !info
  %valid = tile.ffn_validcnt %counts, %flag : (!counts, !flag) -> !counts

  // Each expert's FFN, on as many rows as it has got
  %y = memref.alloc() : memref<256x64xbf16>
  %end = scf.for %e = %c0 to %c2 step %c1 iter_args(%first = %c0) -> (index) {
    %count = tile.get_data %valid[%e] : (!counts) -> index
    %own = tile.view %tokens[%first, 0] valid [%count, 64] : (!tokens) -> !rows
    %w1 = tile.view %up[%e, 0, 0] : (tensor<2x64x128xbf16>) -> tensor<64x128xbf16>
    %w2 = tile.view %down[%e, 0, 0] : (tensor<2x128x64xbf16>) -> tensor<128x64xbf16>
    %wide = tile.a_mul_b %own, %w1 : (!rows, tensor<64x128xbf16>) -> tensor<?x128xbf16>
    %active = tile.relu %wide : (tensor<?x128xbf16>) -> tensor<?x128xbf16>
    %result = tile.a_mul_b %active, %w2 : (tensor<?x128xbf16>, tensor<128x64xbf16>) -> !rows
    tile.copy_out %result, %y[%first, 0] : (!rows, memref<256x64xbf16>) -> ()
    %next = arith.addi %first, %count : index
    scf.yield %next : index
  }

  // Combine
  %n = tile.vec_dup %end : (index) -> tensor<1xi32>
  tile.moe_distributed_combine_send %y, %info, %n, %buf, %sig : (memref<256x64xbf16>, !info, tensor<1xi32>, !buf, !sig) -> ()
  %out = tile.moe_distributed_combine_receive %weights, %buf, %sig : (!pair, !buf, !sig) -> !x
  func.return %out : !x
}
