"""Array operations with NumPy's meaning, lowered to `tile` ops. Front ends share this layer."""
