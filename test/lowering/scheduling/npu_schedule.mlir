// RUN: tile-opt %s --split-input-file -p npu-schedule,npu-schedule | filecheck %s

// What passes between pipes is doubled and hoisted. %e never leaves pipe V, so it stays as it is.
!gm = memref<?x1024xf32>
!ub = memref<4x1024xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @many_cores(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %c48 = arith.constant 48 : index
    %c1 = arith.constant 1 : index
    scf.for %task = %c0 to %c48 step %c1 {
      tile.call @leaf(%x, %y, %n) : (!gm, !gm, index) -> ()
    }
    func.return
  }
  func.func private @leaf(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %step = arith.constant 4 : index
    scf.for %i = %c0 to %n step %step {
      %t = npu.buffer : !ub
      npu.copy copy_in ins(%x[%i, 0] size [4, 1024]) outs(%t) : (!gm, !ub)
      %e = npu.buffer : !ub
      npu.vector exp ins(%t) outs(%e) : (!ub, !ub)
      %r = npu.buffer : !ub
      npu.vector relu ins(%e) outs(%r) : (!ub, !ub)
      npu.copy copy_out ins(%r) outs(%y[%i, 0] size [4, 1024]) : (!ub, !gm)
    }
    func.return
  }
}
// CHECK:      npu.stages = ["converted", "scheduled"]
// CHECK:      %t = npu.buffer {slot = 0
// CHECK-NEXT: %t_1 = npu.buffer {slot = 1
// CHECK-NEXT: %r = npu.buffer {slot = 0
// CHECK-NEXT: %r_1 = npu.buffer {slot = 1
// CHECK-NEXT: scf.for %i = %c0 to %n step %c8 {
// CHECK-NEXT:   npu.copy copy_in ins(%x[%i, 0] size [4, 1024]) outs(%t)
// CHECK-NEXT:   %e = npu.buffer :
// CHECK:        %i_1 = arith.addi %i, %step
// CHECK-NEXT:   %[[MORE:.*]] = arith.cmpi slt, %i_1, %n
// CHECK-NEXT:   scf.if %[[MORE]] {
// CHECK-NEXT:     npu.copy copy_in ins(%x[%i_1, 0] size [4, 1024]) outs(%t_1)

// -----

// With the memory to itself, one core needs more buffers to cover the latency of a load.
!gm = memref<?x1024xf32>
!ub = memref<4x1024xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @one_core(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %c48 = arith.constant 48 : index
    %c1 = arith.constant 1 : index
    scf.for %task = %c0 to %c1 step %c1 {
      tile.call @leaf(%x, %y, %n) : (!gm, !gm, index) -> ()
    }
    func.return
  }
  func.func private @leaf(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %step = arith.constant 4 : index
    scf.for %i = %c0 to %n step %step {
      %t = npu.buffer : !ub
      npu.copy copy_in ins(%x[%i, 0] size [4, 1024]) outs(%t) : (!gm, !ub)
      %e = npu.buffer : !ub
      npu.vector exp ins(%t) outs(%e) : (!ub, !ub)
      %r = npu.buffer : !ub
      npu.vector relu ins(%e) outs(%r) : (!ub, !ub)
      npu.copy copy_out ins(%r) outs(%y[%i, 0] size [4, 1024]) : (!ub, !gm)
    }
    func.return
  }
}
// CHECK-LABEL: func.func @one_core
// CHECK:      %t_2 = npu.buffer {slot = 2

// -----

// Five tiles of 40 KiB do not fit, so an op runs in place.
!gm = memref<?x1024xf32>
!ub = memref<10x1024xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @tight(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %c48 = arith.constant 48 : index
    %c1 = arith.constant 1 : index
    scf.for %task = %c0 to %c48 step %c1 {
      tile.call @leaf(%x, %y, %n) : (!gm, !gm, index) -> ()
    }
    func.return
  }
  func.func private @leaf(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %step = arith.constant 10 : index
    scf.for %i = %c0 to %n step %step {
      %t = npu.buffer : !ub
      npu.copy copy_in ins(%x[%i, 0] size [10, 1024]) outs(%t) : (!gm, !ub)
      %e = npu.buffer : !ub
      npu.vector exp ins(%t) outs(%e) : (!ub, !ub)
      %r = npu.buffer : !ub
      npu.vector relu ins(%e) outs(%r) : (!ub, !ub)
      npu.copy copy_out ins(%r) outs(%y[%i, 0] size [10, 1024]) : (!ub, !gm)
    }
    func.return
  }
}
// CHECK-LABEL: func.func @tight
// CHECK:      %t_1 = npu.buffer {slot = 1
// CHECK:      scf.for
// CHECK-NEXT:   npu.copy copy_in ins(%x[%i, 0] size [10, 1024]) outs(%t)
// CHECK-NEXT:   npu.vector exp ins(%t) outs(%t)

// -----

// A transpose moves elements, so it keeps its own buffer. So does an op that widens its operand.
// The loop runs once and its test is known, so both go.
!ub = memref<8x8xf32, #tile.space<ub>>
!row = memref<1x8xf32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted"]} {
  func.func @moves() {
    tile.call @leaf() : () -> ()
    func.return
  }
  func.func private @leaf() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    scf.for %i = %c0 to %c1 step %c1 {
      %first = arith.cmpi eq, %i, %c0 : index
      scf.if %first {
        %a = npu.buffer : !row
        npu.vector vec_dup outs(%a) {scalar = 1.0} : (!row)
        %b = npu.buffer : !ub
        npu.vector expand ins(%a) outs(%b) : (!row, !ub)
        %c = npu.buffer : !ub
        npu.vector transpose_vnchwconv ins(%b) outs(%c) : (!ub, !ub)
        %d = npu.buffer : !ub
        npu.vector exp ins(%c) outs(%d) : (!ub, !ub)
      }
    }
    func.return
  }
}
// CHECK-LABEL: func.func @moves
// CHECK-NOT:  scf.
// CHECK:      expand ins(%a) outs(%b)
// CHECK:      transpose_vnchwconv ins(%b) outs(%c)
// CHECK-NEXT: exp ins(%c) outs(%c)
