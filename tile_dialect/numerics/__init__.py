"""NumPy routines that the semantics of several opcodes share."""
