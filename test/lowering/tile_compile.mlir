// RUN: tile-opt %s --tile-compile -o %t.once
// RUN: filecheck %s < %t.once

// It goes on from any level, and does not repair a finished module.
// RUN: tile-opt %s -p expand-to-tiles,outline-subgraphs-to-func,convert-tile-to-npu | tile-opt --tile-compile | filecheck %s
// RUN: grep -v _flag %t.once | tile-opt --tile-compile | filecheck %s --check-prefix=BROKEN

// On 3510 the vector pipe keeps its own order.
// RUN: tile-opt %s --tile-compile --arch 3510 | filecheck %s --check-prefix=A5

func.func @f(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %e = tile.exp %x : (tensor<8x64xf32>) -> tensor<8x64xf32>
  %r = tile.relu %e : (tensor<8x64xf32>) -> tensor<8x64xf32>
  func.return %r : tensor<8x64xf32>
}

// CHECK: tile.arch = 2201 : i64, npu.stages = ["converted", "scheduled", "planned", "synchronised"]
// CHECK: tile.call @f_leaf0
// CHECK: npu.wait_flag <MTE2, V, 0>
// CHECK: npu.barrier <V>

// BROKEN: func.func private @f_leaf0
// BROKEN-NOT: _flag

// A5: tile.arch = 3510
// A5-NOT: npu.barrier
