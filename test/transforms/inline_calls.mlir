// RUN: tile-opt %s --split-input-file -p inline-calls | filecheck %s

// Calls inside calls go too, and so do the private callees.
!x = tensor<4x8xf32>
func.func private @twice(%x: !x) -> !x {
  %y = tile.add %x, %x : (!x, !x) -> !x
  func.return %y : !x
}
func.func private @four_times(%x: !x) -> !x {
  %y = func.call @twice(%x) : (!x) -> !x
  %z = func.call @twice(%y) : (!x) -> !x
  func.return %z : !x
}
func.func @f(%a: !x) -> !x {
  %b = func.call @four_times(%a) : (!x) -> !x
  func.return %b : !x
}
// CHECK-NOT:   func.func private
// CHECK-LABEL: func.func @f
// CHECK-NEXT:    [[Y:%\w+]] = tile.add %a, %a
// CHECK-NEXT:    [[Z:%\w+]] = tile.add [[Y]], [[Y]]
// CHECK-NEXT:    func.return [[Z]]

// -----

// Each copy of a callee gets subgraph ids of its own.
!x = tensor<4x8xf32>
func.func private @negate(%x: !x) -> !x {
  %y = tile.neg %x {subgraph = 0} : (!x) -> !x
  func.return %y : !x
}
func.func @g(%a: !x) -> !x {
  %b = func.call @negate(%a) : (!x) -> !x
  %c = func.call @negate(%b) : (!x) -> !x
  func.return %c : !x
}
// CHECK-LABEL: func.func @g
// CHECK-NEXT:    tile.neg %a {subgraph = 0
// CHECK-NEXT:    tile.neg {{%\w+}} {subgraph = 1
