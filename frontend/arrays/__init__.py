"""Array operations with NumPy's semantics, lowered to `tile` ops. Front ends share this layer."""
