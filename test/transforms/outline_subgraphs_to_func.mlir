// RUN: tile-opt %s -p outline-subgraphs-to-func --split-input-file | filecheck %s
// RUN: tile-opt %samples/inplace_view.mlir -p view-to-copy-in | tile-opt -p outline-subgraphs-to-func | tile-opt -p copy-in-to-view | filecheck %s --check-prefix INPLACE
// RUN: tile-opt %s -p 'outline-subgraphs-to-func{use-max-freq-label=true}' --split-input-file | filecheck %s --check-prefix FREQUENT

// INPLACE:      tile.call @inplace_view_leaf0(%y, %x) reads [%x[0, 0] size [16, 64]] writes [%y[16, 0] size [16, 64]]
// INPLACE-SAME:   vec_merge = array<i64: 0, 4>
// INPLACE:      func.func private @inplace_view_leaf0
// INPLACE-NEXT:   %bottom = tile.view %y[16, 0] {inplace}
// INPLACE-NEXT:   %t = tile.copy_in %x[0, 0] :

!gm = memref<32x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// The offset that differs becomes a parameter, and the ones that agree are folded back.
// CHECK-LABEL: func.func @halves(%x: memref<32x16xf32>, %y: memref<32x16xf32>) -> memref<32x16xf32>
// CHECK-SAME:    attributes {tile.subgraph_count = 3 : i64, user.note = "kept", tile.ready = {AIV = array<i64: 0, 1, 2>}}
// CHECK:         tile.call @halves_leaf2(%x, %y, %c0) reads [%x[0, 0] size [16, 16]] writes [%y[0, 0] size [16, 16]] {subgraph = 2
// CHECK-NEXT:    tile.call @halves_leaf2(%x, %y, %c16) reads [%x[16, 0] size [16, 16]] writes [%y[16, 0] size [16, 16]] {subgraph = 0
// CHECK-NEXT:    tile.call @halves_leaf1(%x) reads
// CHECK-NEXT:    func.return %y
// CHECK:       func.func private @halves_leaf2(%x: memref<?x?xf32, strided<[?, ?], offset: ?>>, %y: memref<?x?xf32, strided<[?, ?], offset: ?>>, %arg2: index)
// CHECK-SAME:    attributes {tile.program_id = 0 : i64}
// CHECK-NEXT:    %a = tile.copy_in %x[%arg2, 0] :
// CHECK-NEXT:    tile.copy_out %a, %y[%arg2, 0] :
// CHECK-NEXT:    func.return
// CHECK:       func.func private @halves_leaf1({{.*}}) attributes {tile.program_id = 1 : i64}
// CHECK-NOT:   func.func private
func.func @halves(%x: !gm, %y: !gm) -> !gm attributes {tile.subgraph_count = 3, user.note = "kept"} {
  %a = tile.copy_in %x[0, 0] {subgraph = 2} : (!gm) -> !ub
  tile.copy_out %a, %y[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  %b = tile.copy_in %x[16, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %b, %y[16, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %c = tile.copy_in %x[0, 0] {subgraph = 1} : (!gm) -> !ub
  func.return %y : !gm
}

// -----

!gm = memref<16x16xf32>
!flat = memref<256xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// CHECK-LABEL: func.func @classes
// CHECK:      tile.call @classes_leaf0(%x, %p, %0, %scratch, %never)
// CHECK-SAME:   {name = "x", class = "tensor", location = 0 : i64, access = "read"}
// CHECK-SAME:   {name = "p", class = "outcast", location = 536870912 : i64, access = "write", readers = array<i64: 1, 2>, reading_ops = 3 : i64}
// CHECK-SAME:   {name = "outcast1", class = "outcast", location = 536870913 : i64, access = "write", readers = array<i64: 1>, reading_ops = 1 : i64}
// CHECK-SAME:   {name = "scratch", class = "workspace", access = "read_write"}
// CHECK-SAME:   {name = "never", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64>}
// CHECK:      tile.call @classes_leaf1(%p, %0, %x, %result)
// CHECK-SAME:   {name = "p", class = "incast", location = 268435456 : i64, access = "read", writers = array<i64: 0>}
// CHECK-SAME:   {name = "incast1", class = "incast", location = 268435457 : i64, access = "read", writers = array<i64: 0>}
// CHECK-SAME:   {name = "x", class = "tensor", location = 0 : i64, access = "read_write"}
// CHECK-SAME:   {name = "result", class = "tensor", location = 1 : i64, access = "write"}
// CHECK:      %1 = tile.reshape %flat :
// CHECK-NEXT: tile.call @classes_leaf2(%p, %1)
// CHECK-SAME:   {name = "flat", class = "tensor", location = 0 : i64, access = "write"}
// CHECK:      func.func private @classes_leaf0(%x: {{.*}}, %p: {{.*}}, %arg2: {{.*}}, %scratch: {{.*}}, %never:
// CHECK:      func.func private @classes_leaf2(%p: {{.*}}, %flat:
func.func @classes(%x: !gm, %flat: !flat) -> !gm {
  %p = memref.alloc() : !gm
  %0 = memref.alloc() : !gm
  %scratch = memref.alloc() {subgraph = 0} : !gm
  %never = memref.alloc() : !gm
  %result = memref.alloc() : !gm

  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %a, %p[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  tile.copy_out %a, %0[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  tile.copy_out %a, %scratch[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %again = tile.copy_in %scratch[0, 0] {subgraph = 0} : (!gm) -> !ub
  %junk = tile.copy_in %never[0, 0] {subgraph = 0} : (!gm) -> !ub

  %b = tile.copy_in %p[0, 0] {subgraph = 1} : (!gm) -> !ub
  %c = tile.copy_in %p[0, 0] {subgraph = 1} : (!gm) -> !ub
  %d = tile.copy_in %0[0, 0] {subgraph = 1} : (!gm) -> !ub
  %e = tile.copy_in %x[0, 0] {subgraph = 1} : (!gm) -> !ub
  tile.copy_out %d, %x[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
  tile.copy_out %b, %result[0, 0] {subgraph = 1, atomic_add} : (!ub, !gm) -> ()

  %f = tile.copy_in %p[0, 0] {subgraph = 2} : (!gm) -> !ub
  %1 = tile.reshape %flat {subgraph = 2} : (!flat) -> !gm
  tile.copy_out %f, %1[0, 0] {subgraph = 2} : (!ub, !gm) -> ()
  func.return %result : !gm
}

// -----

!gm = memref<16x16xf16>
!ub = tensor<16x16xf16, #tile.space<ub>>
!l1 = tensor<16x16xf16, #tile.space<l1>>
!whole = tensor<16x16xf16>

// CHECK-LABEL: func.func @cores
// CHECK-SAME:    tile.ready = {AIC = array<i64: 1>, AIV = array<i64: 0>, HUB = array<i64: 3>, GMATOMIC = array<i64: 4>, mixed = array<i64: 2>}
// CHECK-NEXT:    {subgraph = 0 : i64, core = "AIV"
// CHECK-NEXT:    {subgraph = 1 : i64, core = "AIC"
// CHECK-NEXT:    {subgraph = 2 : i64, core = "mixed"
// CHECK-NEXT:    {subgraph = 3 : i64, core = "HUB"
// CHECK-NEXT:    {subgraph = 4 : i64, core = "GMATOMIC"
func.func @cores(%x: !gm, %y: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  %b = tile.copy_in %x[0, 0] {subgraph = 1} : (!gm) -> !l1
  %c = tile.copy_in %x[0, 0] {subgraph = 2} : (!gm) -> !ub
  %d = tile.copy_in %x[0, 0] {subgraph = 2} : (!gm) -> !l1
  tile.nop %x {subgraph = 3} : (!gm) -> ()
  %part = tile.view %x[0, 0] {subgraph = 4} : (!gm) -> !whole
  %sum = tile.reduce_acc %part, %part {subgraph = 4} : (!whole, !whole) -> !whole
  tile.assemble %sum, %y[0, 0] {subgraph = 4} : (!whole, !gm) -> ()
  func.return
}

// -----

!gm = memref<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// Labels and merge orders go to the call, and keep no leaves apart.
// CHECK-LABEL: func.func @labels
// CHECK-NEXT:    @labels_leaf0({{.*}} label = "load", l1_reuse = array<i64: 1, 2>, cube_merge = array<i64: 5, 6>, vec_merge = array<i64: 3, 4>, parameters
// CHECK-NEXT:    @labels_leaf0({{.*}} label = "first", parameters
// CHECK-NEXT:    @labels_leaf0({{.*}} core = "AIV", parameters
// CHECK:       func.func private @labels_leaf0
// CHECK-NOT:     label =
// CHECK-NOT:     merge
// CHECK-NOT:     subgraph
// CHECK:         func.return
// FREQUENT-LABEL: func.func @labels
// FREQUENT-NEXT:    label = "body"
// FREQUENT-NEXT:    label = "first"
// FREQUENT-NEXT:    label = "late"
func.func @labels(%x: !gm) {
  %a = tile.copy_in %x[0, 0] {subgraph = 0, label = "load", l1_reuse = array<i64: 1, 2>} : (!gm) -> !ub
  %b = tile.exp %a {subgraph = 0, label = "body", vec_merge = array<i64: 3, 4>} : (!ub) -> !ub
  %c = tile.neg %b {subgraph = 0, label = "body", vec_merge = array<i64: 9, 9>, cube_merge = array<i64: 5, 6>} : (!ub) -> !ub
  %d = tile.copy_in %x[0, 0] {subgraph = 1, label = "first"} : (!gm) -> !ub
  %e = tile.exp %d {subgraph = 1} : (!ub) -> !ub
  %f = tile.neg %e {subgraph = 1, label = "another"} : (!ub) -> !ub
  %g = tile.copy_in %x[0, 0] {subgraph = 2} : (!gm) -> !ub
  %h = tile.exp %g {subgraph = 2} : (!ub) -> !ub
  %i = tile.neg %h {subgraph = 2, label = "late"} : (!ub) -> !ub
  func.return
}

// -----

!gm = memref<64x16xf32>
!ints = memref<8xi32>
!ub = tensor<16x16xf32, #tile.space<ub>>
!int_tile = tensor<8xi32, #tile.space<ub>>

// The subgraph that reads a scalar gets the tensor, and the arithmetic on that scalar.
// CHECK-LABEL: func.func @paged
// CHECK-NEXT:    @paged_leaf0(%given, %pages) {{.*}} successors = array<i64: 1>
// CHECK-NEXT:    @paged_leaf1(%pages, %x, %y) reads [%pages[3] size [1], %x] writes [%y[0, 0] size [16, 16]] {{.*}} predecessor_count = 1
// CHECK:       func.func private @paged_leaf1
// CHECK-NEXT:    %c16 = arith.constant 16
// CHECK-NEXT:    %page = tile.get_data %pages[3]
// CHECK-NEXT:    %row = arith.muli %page, %c16
// CHECK-NEXT:    %t = tile.copy_in %x[%row, 0]
// CHECK-NEXT:    tile.copy_out %t, %y[0, 0]
// CHECK-NEXT:    func.return
func.func @paged(%given: !ints, %pages: !ints, %x: !gm, %y: !gm) {
  %c16 = arith.constant 16 : index
  %all = tile.copy_in %given[0] {subgraph = 0} : (!ints) -> !int_tile
  tile.copy_out %all, %pages[0] {subgraph = 0} : (!int_tile, !ints) -> ()
  %page = tile.get_data %pages[3] {subgraph = 1} : (!ints) -> index
  %row = arith.muli %page, %c16 : index
  %t = tile.copy_in %x[%row, 0] {subgraph = 1} : (!gm) -> !ub
  tile.copy_out %t, %y[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
  func.return
}

// -----

!gm = memref<64x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>

// The root keeps its loops and branches, and then carries no task graph.
// CHECK-LABEL: func.func @control
// CHECK-NOT:     tile.ready
// CHECK:         scf.for %row
// CHECK-NEXT:      scf.if %flag {
// CHECK-NEXT:        tile.call @control_leaf0(%x, %tmp, %row) {{.*}} readers = array<i64: 1>, reading_ops = 1 : i64}]} :
// CHECK:         tile.call @control_leaf1(%tmp, %flag) reads [%tmp[48, 0] size [16, 16]] {subgraph = 1
// CHECK-NOT:     successors
func.func @control(%x: !gm, %flag: i1) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %tmp = memref.alloc() : !gm
  scf.for %row = %c0 to %c64 step %c16 {
    scf.if %flag {
      %t = tile.copy_in %x[%row, 0] {subgraph = 0} : (!gm) -> !ub
      tile.copy_out %t, %tmp[%row, 0] {subgraph = 0} : (!ub, !gm) -> ()
    }
  }
  scf.if %flag {
    %t = tile.copy_in %tmp[48, 0] : (!gm) -> !ub
  } {subgraph = 1}
  func.return
}
