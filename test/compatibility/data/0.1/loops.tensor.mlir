builtin.module attributes {tile.arch = 2201 : i64} {
  func.func @loops(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
    %c2 = arith.constant 2 : index
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%1 = %x) -> (tensor<4x8xf32>) {
      %2 = arith.floordivsi %i, %c2 : index
      %3 = arith.muli %2, %c2 : index
      %4 = arith.subi %i, %3 : index
      %5 = arith.cmpi eq, %4, %c0 : index
      %6 = arith.select %5, %c1, %c0 : index
      %7 = arith.cmpi ne, %6, %c0 : index
      %8 = scf.if %7 -> (tensor<4x8xf32>) {
        %9 = tile.range {start = 0 : i64, step = 1 : i64} : () -> tensor<8xf32>
        %10 = tile.reshape %9 : (tensor<8xf32>) -> tensor<1x8xf32>
        %11 = tile.add %1, %10 : (tensor<4x8xf32>, tensor<1x8xf32>) -> tensor<4x8xf32>
        scf.yield %11 : tensor<4x8xf32>
      } else {
        %12 = tile.subs %1 {scalar = 1.000000e+00 : f64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
        scf.yield %12 : tensor<4x8xf32>
      }
      scf.yield %8 : tensor<4x8xf32>
    }
    %13 = scf.while (%14 = %0) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
      %15 = tile.rowmax_single %14 {axis = 1 : i64} : (tensor<4x8xf32>) -> tensor<4x1xf32>
      %16 = tile.rowmax_single %15 {axis = 0 : i64} : (tensor<4x1xf32>) -> tensor<1x1xf32>
      %17 = tile.cmps %16 {predicate = "gt", scalar = 1.000000e+00 : f64} : (tensor<1x1xf32>) -> tensor<1x1xi1>
      %18 = tile.where_ss %17 {true_value = 1 : i64, false_value = 0 : i64} : (tensor<1x1xi1>) -> tensor<1x1xi32>
      %19 = tile.get_data %18[0, 0] : (tensor<1x1xi32>) -> index
      %20 = arith.cmpi ne, %19, %c0 : index
      scf.condition(%20) %14 : tensor<4x8xf32>
    } do {
    ^bb0(%21: tensor<4x8xf32>):
      %22 = tile.divs %21 {scalar = 2.000000e+00 : f64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
      scf.yield %22 : tensor<4x8xf32>
    }
    func.return %13 : tensor<4x8xf32>
  }
}

