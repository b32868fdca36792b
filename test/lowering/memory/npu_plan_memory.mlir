// RUN: tile-opt %s --split-input-file --verify-diagnostics --npu-plan-memory | filecheck %s

// Rows are padded to blocks, and a buffer takes the place of one that is dead.
!ub = memref<3x5xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @f() {
    tile.call @leaf() : () -> ()
    func.return
  }
  func.func private @leaf() {
    // CHECK: %a = npu.buffer {address = 0 :
    %a = npu.buffer : !ub
    npu.vector vec_dup outs(%a) {scalar = 1.0} : (!ub)
    // CHECK: %b = npu.buffer {address = 96 :
    %b = npu.buffer : !ub
    npu.vector exp ins(%a) outs(%b) : (!ub, !ub)
    // CHECK: %c = npu.buffer {address = 0 :
    %c = npu.buffer : !ub
    npu.vector exp ins(%b) outs(%c) : (!ub, !ub)
    func.return
  }
}

// -----

// A buffer that a loop reads is live through all of the loop, so here one must be spilled. The call
// gets an area of its own.
!ub = memref<64x256xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @f(%n: index) {
    // CHECK:      %spill = memref.alloc() : memref<1x64x256xf32>
    // CHECK-NEXT: tile.call @leaf(%n, %spill)
    tile.call @leaf(%n) : (index) -> ()
    func.return
  }
  func.func private @leaf(%n: index) {
    %a = npu.buffer : !ub
    // CHECK:      npu.vector vec_dup outs(%a)
    // CHECK-NEXT: npu.copy copy_out ins(%a) outs(%spill)
    npu.vector vec_dup outs(%a) {scalar = 1.0} : (!ub)
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    // CHECK:      scf.for
    scf.for %i = %c0 to %n step %c1 {
      %b = npu.buffer : !ub
      // CHECK:      npu.copy copy_in ins(%spill) outs(%a_1)
      // CHECK-NEXT: npu.vector exp ins(%a_1) outs(%b)
      npu.vector exp ins(%a) outs(%b) : (!ub, !ub)
      %c = npu.buffer : !ub
      npu.vector exp ins(%b) outs(%c) : (!ub, !ub)
      npu.vector add ins(%b, %c) outs(%c) : (!ub, !ub, !ub)
    }
    func.return
  }
}

// -----

// No spill helps an instruction whose own operands do not fit.
!ub = memref<96x256xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @f() {
    tile.call @leaf() : () -> ()
    func.return
  }
  func.func private @leaf() {
    %a = npu.buffer : !ub
    npu.vector vec_dup outs(%a) {scalar = 1.0} : (!ub)
    %b = npu.buffer : !ub
    npu.vector vec_dup outs(%b) {scalar = 2.0} : (!ub)
    %c = npu.buffer : !ub
    // CHECK: npu_plan_memory.mlir:[[# @LINE + 1]]:5: error: these tiles need 192 KiB of ub, and 2201 has 184 KiB free
    npu.vector add ins(%a, %b) outs(%c) : (!ub, !ub, !ub)
    // CHECK: note: live here: %a (96 KiB), %b (96 KiB)
    func.return
  }
}

// -----

// CHECK: error: npu-plan-memory needs convert-tile-to-npu to have run
func.func @f() {
  func.return
}
