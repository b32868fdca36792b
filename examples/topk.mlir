// The 50 largest logits of each row, largest first, and their columns
func.func @topk(%logits: tensor<8x32768xf32>) -> (tensor<8x50xf32>, tensor<8x50xi32>) {
  %values, %columns = tile.topk %logits {k = 50, descending = true} : (tensor<8x32768xf32>) -> (tensor<8x50xf32>, tensor<8x50xi32>)
  func.return %values, %columns : tensor<8x50xf32>, tensor<8x50xi32>
}
