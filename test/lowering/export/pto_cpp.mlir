// RUN: tile-opt %s --split-input-file -t pto-cpp | filecheck %s

// Addresses, flags, a loop and an edge tile are kept. A column is spread over its padding.
!gm = memref<?x?xf32, strided<[?, ?], offset: ?>>
!tile = memref<16x100xf32, #tile.space<ub>>
!column = memref<16x1xf32, #tile.space<ub>>
!bytes = memref<4096xui8, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @f(%x: memref<40x100xf32>, %y: memref<40x100xf32>) {
    %c40 = arith.constant 40 : index
    tile.call @f_leaf0(%x, %y, %c40) : (memref<40x100xf32>, memref<40x100xf32>, index) -> ()
    func.return
  }
  // CHECK:      #include <cstdint>
  // CHECK:      #include <pto/pto-inst.hpp>
  // CHECK:      // Runs on one AIV.
  // CHECK-NEXT: extern "C" __global__ AICORE void f_leaf0(
  // CHECK-NEXT:   __gm__ float *x_ptr, int64_t x_stride0,
  // CHECK-NEXT:   __gm__ float *y_ptr, int64_t y_stride0,
  // CHECK-NEXT:   int64_t n_0) {
  // CHECK-NEXT:   for (int64_t i_0 = 0; i_0 < n_0; i_0 += 16) {
  // CHECK-NEXT:     const int64_t left_0 = n_0 - i_0;
  // CHECK-NEXT:     const int64_t h_0 = left_0 < 16 ? left_0 : 16;
  // CHECK-NEXT:     UbTile<float, 16, 104, -1, 100> t_ub(h_0);
  // CHECK-NEXT:     TASSIGN(t_ub, 512);
  // CHECK-NEXT:     GmWindow<float, -1, 100> x_gm(x_ptr + i_0 * x_stride0, {h_0}, {x_stride0});
  // CHECK-NEXT:     TLOAD(t_ub, x_gm);
  // CHECK-NEXT:     set_flag(PIPE_MTE2, PIPE_V, EVENT_ID3);
  // CHECK-NEXT:     wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID3);
  // CHECK-NEXT:     UbTile<float, 16, 8, -1, 1> max_ub(h_0);
  // CHECK-NEXT:     TASSIGN(max_ub, 0);
  // CHECK-NEXT:     UbTile<float, 16, 64> scratch_ub;
  // CHECK-NEXT:     TASSIGN(scratch_ub, 8192);
  // CHECK-NEXT:     TROWMAX(max_ub, t_ub, scratch_ub);
  // CHECK-NEXT:     pipe_barrier(PIPE_V);
  // CHECK-NEXT:     UbTile<float, 16, 8, -1, 8> max_ub_0(h_0);
  // CHECK-NEXT:     TASSIGN(max_ub_0, 0);
  // CHECK-NEXT:     TROWEXPAND(max_ub_0, max_ub);
  // CHECK-NEXT:     pipe_barrier(PIPE_V);
  // CHECK-NEXT:     TROWEXPANDSUB(t_ub, t_ub, max_ub_0);
  // CHECK-NEXT:     pipe_barrier(PIPE_V);
  // CHECK-NEXT:     TMAXS(t_ub, t_ub, -0.1f);
  // CHECK-NEXT:     pipe_barrier(PIPE_ALL);
  // CHECK-NEXT:     GmWindow<float, -1, 100> y_gm(y_ptr + i_0 * y_stride0, {h_0}, {y_stride0});
  // CHECK-NEXT:     TSTORE<decltype(t_ub), decltype(y_gm), AtomicType::AtomicAdd>(y_gm, t_ub);
  // CHECK-NEXT:     pipe_barrier(PIPE_ALL);
  // CHECK-NEXT:   }
  // CHECK:        "version": 1,
  // CHECK:        {"id": 0, "kernel": "f_leaf0", "arguments": [{"buffer": 0, "offset": 0}, 100, {"buffer": 1, "offset": 0}, 100, 40], "after": []}
  func.func private @f_leaf0(%x: !gm, %y: !gm, %n: index) {
    %c0 = arith.constant 0 : index
    %c16 = arith.constant 16 : index
    %max = npu.buffer {address = 0} : !column
    %t = npu.buffer {address = 512} : !tile
    %s = npu.buffer {address = 8192} : !bytes
    scf.for %i = %c0 to %n step %c16 {
      %left = arith.subi %n, %i : index
      %h = arith.minsi %left, %c16 : index
      npu.copy copy_in ins(%x[%i, 0] size [%h, 100]) outs(%t size [%h, 100]) : (!gm, !tile)
      npu.set_flag <MTE2, V, 3>
      npu.wait_flag <MTE2, V, 3>
      npu.vector rowmax_single ins(%t size [%h, 100]) outs(%max size [%h, 1]) scratch(%s) : (!tile, !column, !bytes)
      npu.barrier <V>
      npu.vector sub ins(%t size [%h, 100], %max size [%h, 1]) outs(%t size [%h, 100]) : (!tile, !column, !tile)
      npu.barrier <V>
      npu.vector maxs ins(%t size [%h, 100]) outs(%t size [%h, 100]) {scalar = -0.1} : (!tile, !tile)
      npu.barrier <ALL>
      npu.copy copy_out ins(%t size [%h, 100]) outs(%y[%i, 0] size [%h, 100]) {atomic_add} : (!tile, !gm)
      npu.barrier <ALL>
    }
    func.return
  }
}

// -----

// A matmul with a bias, a transposed factor and a ReLU. Its height may be 0, so calls are guarded.
!a = memref<32x64xf16, #tile.space<l1>>
!b = memref<48x64xf16, #tile.space<l1>>
!row = memref<1x48xf32, #tile.space<l1>>
!bias = memref<1x48xf32, #tile.space<bias>>
!left = memref<32x32xf16, #tile.space<l0a>>
!right = memref<32x48xf16, #tile.space<l0b>>
!sum = memref<32x48xf32, #tile.space<l0c>>
builtin.module attributes {npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @f(%a: memref<32x64xf16>, %r: memref<1x48xf32>, %c: memref<32x48xf16>, %m: index) {
    tile.call @product(%a, %r, %c, %m) : (memref<32x64xf16>, memref<1x48xf32>, memref<32x48xf16>, index) -> ()
    func.return
  }
  // CHECK:      // Runs on one AIC.
  // CHECK-NEXT: void product_leaf(
  // CHECK:      L1Tile<half, 32, 64, -1, 64> a_l1(m_0);
  // CHECK:      if (m_0 > 0) TLOAD(a_l1, x_gm);
  // CHECK:      L1Tile<half, 48, 32, 32, 32> b_l1;
  // CHECK-NEXT: TASSIGN(b_l1, 7168);
  // CHECK:      LoadPart(b_l1, x_gm_0, 16);
  // CHECK:      PlainTile<TileType::Mat, float, 1, 48> row_l1;
  // CHECK:      TMOV(bias_bias, row_l1);
  // CHECK:      TileLeftCompact<half, 32, 32, -1, 32> left_l0a(m_0);
  // CHECK:      if (m_0 > 0) TEXTRACT(left_l0a, a_l1_0, 0, 32);
  // CHECK-NEXT: L1Transposed<half, 64, 48> b_l1_0;
  // CHECK-NEXT: TASSIGN(b_l1_0, 4096);
  // CHECK-NEXT: TileRight<half, 32, 48> right_l0b;
  // CHECK-NEXT: TASSIGN(right_l0b, 512);
  // CHECK-NEXT: TEXTRACT(right_l0b, b_l1_0, 32, 0);
  // CHECK-NEXT: TileAccCompact<float, 32, 48, -1, 48> sum_l0c(m_0);
  // CHECK:      if (m_0 > 0) TMATMUL_BIAS(sum_l0c, left_l0a, right_l0b, bias_bias);
  // CHECK-NEXT: if (m_0 > 0) TMATMUL_ACC(sum_l0c, sum_l0c, left_l0a, right_l0b);
  // CHECK:      if (m_0 > 0) TSTORE<decltype(sum_l0c), decltype(c_gm), AtomicType::AtomicNone, ReluPreMode::NormalRelu>(c_gm, sum_l0c);
  // CHECK:      "tasks": null,
  // CHECK-NEXT: "depends_on": "the value of %m"
  func.func private @product(%x: memref<32x64xf16>, %r: memref<1x48xf32>, %c: memref<32x48xf16>, %m: index) {
    %a = npu.buffer {address = 0} : !a
    %b = npu.buffer {address = 4096} : !b
    %row = npu.buffer {address = 16384} : !row
    %bias = npu.buffer {address = 0} : !bias
    %left = npu.buffer {address = 0} : !left
    %right = npu.buffer {address = 512} : !right
    %sum = npu.buffer {address = 0} : !sum
    npu.copy copy_in ins(%x size [%m, 64]) outs(%a size [%m, 64]) : (memref<32x64xf16>, !a)
    npu.copy copy_in ins(%x size [32, 32]) outs(%b[16, 32] size [32, 32]) : (memref<32x64xf16>, !b)
    npu.copy copy_in ins(%r) outs(%row) : (memref<1x48xf32>, !row)
    npu.copy l1_to_bt ins(%row) outs(%bias) : (!row, !bias)
    npu.copy l1_to_l0a ins(%a[0, 32] size [%m, 32]) outs(%left size [%m, 32]) : (!a, !left)
    npu.copy l1_to_l0_bt ins(%b[0, 32] size [48, 32]) outs(%right) : (!b, !right)
    npu.cube a_mul_b ins(%left size [%m, 32], %right, %bias) outs(%sum size [%m, 48]) : (!left, !right, !bias, !sum)
    npu.cube a_mulacc_b ins(%left size [%m, 32], %right, %sum size [%m, 48]) outs(%sum size [%m, 48]) : (!left, !right, !sum, !sum)
    npu.copy copy_out ins(%sum size [%m, 48]) outs(%c size [%m, 48]) {relu} : (!sum, memref<32x48xf16>)
    func.return
  }
}

// -----

// A third axis becomes a loop. Carried scalars change all at once. Names cannot become code.
!cube = memref<2x3x8xi32, #tile.space<ub>>
builtin.module attributes {npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @"*/\0A#error"() {
    tile.call @"x() {}\0Aint main"() : () -> ()
    func.return
  }
  // CHECK:      void x_int_main_leaf() {
  // CHECK:      for (int64_t while_0 = 0; while_0 < 3; while_0 += 1) {
  // CHECK-NEXT:   const int64_t old_0 = [[SECOND:[a-z_0-9]+]];
  // CHECK-NEXT:   const int64_t old_1 = [[FIRST:[a-z_0-9]+]];
  // CHECK-NEXT:   [[FIRST]] = old_0;
  // CHECK-NEXT:   [[SECOND]] = old_1;
  // CHECK-NEXT: }
  // CHECK-NEXT: for (int64_t i_0 = 0; i_0 < 2; i_0 += 1) {
  // CHECK-NEXT:   UbTile<int32_t, 3, 8> tadd_ub;
  // CHECK-NEXT:   TASSIGN(tadd_ub, 64 + i_0 * 96);
  // CHECK-NEXT:   TEXPANDS(tadd_ub, int32_t([[FIRST]]));
  // CHECK:      //       "name": "*/\n#error",
  func.func private @"x() {}\0Aint main"() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %int, %float = scf.for %while = %c0 to %c3 step %c1 iter_args(%a = %c0, %b = %c3) -> (index, index) {
      scf.yield %b, %a : index, index
    }
    %TADD = npu.buffer {address = 64} : !cube
    npu.vector vec_dup outs(%TADD) scalar(%int) : (!cube, index)
    func.return
  }
}

// -----

// The three cores of a mixed leaf share one kernel.
!sum = memref<32x16xf32, #tile.space<l0c>>
!half = memref<16x16xf32, #tile.space<ub>>
!panel = memref<32x16xf32, #tile.space<l1>>
builtin.module attributes {tile.arch = 3510, npu.stages = ["converted", "scheduled", "planned", "synchronised"]} {
  func.func @f() {
    tile.call @f_leaf0() : () -> ()
    func.return
  }
  // CHECK:      // Runs on one AIC and its two AIVs.
  // CHECK:      #if defined(__DAV_CUBE__)
  // CHECK:      AccToVecMode::SingleModeVec0>(top_ub, sum_l0c, 0, 0);
  // CHECK:      AccToVecMode::SingleModeVec1>(bottom_ub, sum_l0c, 16, 0);
  // CHECK-NEXT: set_intra_block(PIPE_FIX, 18);
  // CHECK:      #if defined(__DAV_VEC__)
  // CHECK-NEXT: if (get_subblockid() == 1) {
  // CHECK-NEXT:   wait_intra_block(PIPE_MTE3, 2);
  // CHECK-NEXT:   for (int64_t i_0 = 0; i_0 < 16; i_0 += 8) {
  // CHECK:          TASSIGN(panel_l1, 1024 + i_0 * 128);
  // CHECK-NEXT:     TINSERT(panel_l1, bottom_ub_0, 16, 0);
  // CHECK:      "core": "MIX"
  func.func private @f_leaf0() {
    %top = npu.buffer {address = 0, sub_block = 0} : !half
    %bottom = npu.buffer {address = 0, sub_block = 1} : !half
    %panel = npu.buffer {address = 1024} : !panel
    npu.core <AIC> {
      %sum = npu.buffer {address = 0} : !sum
      npu.copy l0c_copy_ub_dual_dst ins(%sum) outs(%top, %bottom) {split = "m"} : (!sum, !half, !half)
      npu.set_cross_flag <AIC, FIX, AIV1, MTE3, 2>
      npu.end
    }
    npu.core <AIV1> {
      npu.wait_cross_flag <AIC, FIX, AIV1, MTE3, 2>
      npu.copy ub_copy_l1 ins(%bottom) outs(%panel[16, 0] size [16, 16]) : (!half, !panel)
      npu.end
    }
    func.return
  }
}

// -----

// A tensor graph is compiled first.
// CHECK: void exp_leaf0(
// CHECK: TLOAD(
// CHECK: TEXP(
// CHECK: TSTORE(
func.func @exp(%x: tensor<100x70xf32>) -> tensor<100x70xf32> {
  %y = tile.exp %x : (tensor<100x70xf32>) -> tensor<100x70xf32>
  func.return %y : tensor<100x70xf32>
}
