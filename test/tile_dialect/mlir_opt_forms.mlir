// RUN: tile-opt %s --split-input-file --parsing-diagnostics --print-debuginfo | filecheck %s

// What `mlir-opt` prints: aliases after their uses, ranges, and builtin memory spaces.
// CHECK:      memref<8xf32, #tile.space<ub>> loc("a.py":3:4)
// CHECK-SAME: memref<8x!tile.hif8> loc(callsite("b.py":5:6 at "a.py":3:4))
// CHECK:      func.return loc(fused["a.py":3:4, "b.py":5:6])
func.func @f(%t: memref<8xf32, "ub"> loc(#loc1), %h: memref<8xi8, {element = !tile.hif8, space = "gm"}> loc(#loc3)) {
  return loc(#loc4)
}
#loc1 = loc("a.py":3:4 to :9)
#loc2 = loc("b.py":5:6 to 7:1)
#loc3 = loc(callsite(#loc2 at #loc1))
#loc4 = loc(fused<"cse">[#loc1, #loc2])

// -----

// CHECK: mlir_opt_forms.mlir:21:16: error: the location #a is not defined
func.func @f() {
  return loc(#a)
}
#a = loc(fused[#a])
