// Writes the keys and values of 8 x 16 new tokens into their slots of a paged cache, in place.
// A slot is page * 128 + row. A negative one marks padding, and is skipped.
!new = tensor<8x16x1x1024xf16>
!slots = tensor<8x16xi32>
!cache = memref<64x128x1x1024xf16>

func.func @kv_cache_update(%k: !new, %v: !new, %slots: !slots, %keys: !cache, %values: !cache) {
  tile.index_outcast %k, %slots, %keys {cache_mode = "pa_bsnd", block_size = 128} : (!new, !slots, !cache) -> ()
  tile.index_outcast %v, %slots, %values {cache_mode = "pa_bsnd", block_size = 128} : (!new, !slots, !cache) -> ()
  func.return
}
