// RUN: tile-opt %s --split-input-file --schedule-kernels --verify-diagnostics
// RUN: tile-opt %s --split-input-file --emit-tiles --verify-diagnostics

!x = tensor<100x64xf32>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{the loops of this kernel are [i0 = 100, i1 = 64]}}
  %r = tile.kernel {schedule = #tile.schedule<loops [rows = 100 tile 10]>} -> !x {
    %e = tile.exp %x : (!x) -> !x
    tile.yield %e : (!x) -> ()
  }
  func.return %r : !x
}

// -----

!x = tensor<100x64xf32>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{i0 has a tile that exceeds its block}}
  %r = tile.kernel {schedule = #tile.schedule<loops [i0 = 100 block 10 tile 20, i1 = 64 tile 64]>} -> !x {
    %e = tile.exp %x : (!x) -> !x
    tile.yield %e : (!x) -> ()
  }
  func.return %r : !x
}

// -----

!x = tensor<4x200xf32>
!sum = tensor<4x1xf32>
func.func @f(%x: !x) -> !x {
  // expected-error @below {{r0 cannot be split between tasks}}
  %r = tile.kernel {schedule = #tile.schedule<loops [i0 = 4 tile 4, r0 = 200 block 100 tile 100]>} -> !x {
    %sum = tile.rowsum_single %x {axis = 1} : (!x) -> !sum
    %y = tile.div %x, %sum : (!x, !sum) -> !x
    tile.yield %y : (!x) -> ()
  }
  func.return %r : !x
}

// -----

!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @f(%a: !a, %b: !b) -> !c {
  // expected-error @below {{k needs a step that is its tile, or less and a multiple of 16}}
  %r = tile.kernel {schedule = #tile.schedule<loops [m = 32 tile 32, n = 96 tile 96, k = 256 tile 64 step 24],
      operands [streamed, streamed]>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}

// -----

!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @f(%a: !a, %b: !b) -> !c {
  // expected-error @below {{the left operand along k can be gradual only if it is resident}}
  %r = tile.kernel {schedule = #tile.schedule<loops [m = 32 tile 32, n = 96 tile 96, k = 256 tile 64 step 64],
      operands [streamed gradual, streamed]>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}

// -----

!a = tensor<32x256xf16>
!b = tensor<256x96xf16>
!c = tensor<32x96xf32>
func.func @f(%a: !a, %b: !b) -> !c {
  // expected-error @below {{only a matmul whose operand the vector cores make in a loop can lag}}
  %r = tile.kernel {schedule = #tile.schedule<loops [m = 32 tile 32, n = 96 tile 96, k = 256 tile 64 step 64],
      operands [streamed, streamed], lag 1>} -> !c {
    %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
    tile.yield %c : (!c) -> ()
  }
  func.return %r : !c
}

// -----

!x = tensor<1000x64xf32>
func.func @f(%x: !x) -> !x {
  %r = tile.kernel {schedule = #tile.schedule<loops [i0 = 1000 tile 1000, i1 = 64 tile 64]>} -> !x {
    // expected-error @below {{these tiles need 500 KiB of ub}}
    %e = tile.exp %x : (!x) -> !x
    tile.yield %e : (!x) -> ()
  }
  func.return %r : !x
}
