"""The tasks, arguments and edges that come with the C++."""

import json

from support import parse
from support.exporting import exported

# Two tasks write the halves of %t, two more add to its top half, and one copies a view of it.
PROGRAM = """
!gm = memref<32x64xf32>
!low = memref<16x64xf32, strided<[64, 1], offset: 1024>>
!any = memref<?x?xf32, strided<[?, ?], offset: ?>>
!ub = tensor<16x64xf32, #tile.space<ub>>
func.func @f(%x: !gm, %y: !gm) -> !gm {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %t = memref.alloc() : !gm
  %low = tile.view %t[16, 0] {inplace} : (!gm) -> !low
  tile.call @copy(%x, %t, %c0) reads [%x] writes [%t size [16, 64]] : (!gm, !gm, index) -> ()
  tile.call @copy(%x, %t, %c16) reads [%x] writes [%t[16, 0]] : (!gm, !gm, index) -> ()
  tile.call @add(%x, %t) reads [%x] writes [%t size [16, 64]] : (!gm, !gm) -> ()
  tile.call @add(%x, %t) reads [%x] writes [%t size [16, 64]] : (!gm, !gm) -> ()
  tile.call @copy(%low, %y, %c0) reads [%low] writes [%y] : (!low, !gm, index) -> ()
  tile.call @copy(%t, %y, %c0) reads [%t size [16, 64]] writes [%y] : (!gm, !gm, index) -> ()
  func.return %t : !gm
}
func.func private @copy(%from: !any, %to: !any, %row: index) {
  %a = tile.copy_in %from[0, 0] : (!any) -> !ub
  tile.copy_out %a, %to[%row, 0] : (!ub, !any) -> ()
  func.return
}
func.func private @add(%from: !any, %to: !any) {
  %a = tile.copy_in %from[0, 0] : (!any) -> !ub
  tile.copy_out %a, %to[0, 0] {atomic_add} : (!ub, !any) -> ()
  func.return
}
"""


def manifest_of(text):
    return json.loads(exported(parse(text), "pto-manifest"))


def test_edges_follow_the_declared_windows():
    (program,) = manifest_of(PROGRAM)["programs"]
    after = [task["after"] for task in program["tasks"]]
    assert after == [[], [], [0], [0], [1], [0, 2, 3, 4]]


def test_arguments_match_the_parameters():
    manifest = manifest_of(PROGRAM)
    (program,), kernel = manifest["programs"], manifest["kernels"][0]
    names = [parameter["name"] for parameter in kernel["parameters"]]
    assert dict(zip(names, program["tasks"][4]["arguments"], strict=True)) == {
        "from_ptr": {"buffer": 2, "offset": 16 * 64 * 4},
        "from_stride0": 64,
        "to_ptr": {"buffer": 1, "offset": 0},
        "to_stride0": 64,
        "row_0": 0,
    }
    assert program["buffers"][2] == {"id": 2, "name": "t", "bytes": 32 * 64 * 4}
    whole = {"buffer": 2, "offset": 0, "type": "f32", "shape": [32, 64], "strides": [64, 1]}
    assert program["results"] == [whole]


def test_the_cpp_ends_with_the_same_manifest():
    comment = exported(parse(PROGRAM), "pto-cpp").partition("\n// {\n")[2]
    assert json.loads("{" + comment.replace("// ", "")) == manifest_of(PROGRAM)


def test_tasks_that_depend_on_data_are_not_listed():
    reads = "%c16 = tile.get_data %n[0] : (memref<1xi32>) -> index"
    text = PROGRAM.replace("%c16 = arith.constant 16 : index", reads)
    manifest = manifest_of(text.replace("%y: !gm)", "%y: !gm, %n: memref<1xi32>)"))
    assert len(manifest["kernels"]) == 2
    assert manifest["programs"] == [
        {"name": "f", "tasks": None, "depends_on": "the contents of %n"}
    ]
