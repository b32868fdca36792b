"builtin.module"() ({
  "func.func"() <{sym_name = "softmax", function_type = (tensor<?x40xf32>) -> tensor<?x40xf32>}> ({
  ^bb0(%x: tensor<?x40xf32> loc(unknown)):
    %0 = "tile.rowmax_single"(%x) : (tensor<?x40xf32>) -> tensor<?x1xf32> loc("softmax.mlir":3:10)
    %1 = "tile.sub"(%x, %0) : (tensor<?x40xf32>, tensor<?x1xf32>) -> tensor<?x40xf32> loc("softmax.mlir":4:10)
    %2 = "tile.exp"(%1) : (tensor<?x40xf32>) -> tensor<?x40xf32> loc("softmax.mlir":5:10)
    %3 = "tile.rowsum_single"(%2) : (tensor<?x40xf32>) -> tensor<?x1xf32> loc("softmax.mlir":6:10)
    %4 = "tile.div"(%2, %3) : (tensor<?x40xf32>, tensor<?x1xf32>) -> tensor<?x40xf32> loc("softmax.mlir":7:10)
    "func.return"(%4) : (tensor<?x40xf32>) -> () loc("softmax.mlir":8:5)
  }) : () -> () loc("softmax.mlir":2:3)
}) {tile.arch = 2201 : i64} : () -> () loc("softmax.mlir":1:1)

