"""HIVM, the MLIR dialect of AscendNPU-IR."""
