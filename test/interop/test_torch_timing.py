"""Models without weights: timing and saving them, and the origins of their ops."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import tilec.frontend as tl
from support.pytorch import Function, assert_close, imported, line_of, normal
from tilec.tile_dialect.ops.opcode import Opcode
from tilec.tile_dialect.origins import origins_of
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

IDS = torch.tensor([3, 1, 4, 1])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 16)

    def forward(self, x):
        with torch.no_grad():
            y = x.exp()
        y[0] = x[1]
        return self.up(y) / 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layers = nn.Embedding(8, 16), nn.Sequential(Block(), Block())
        self.register_buffer("cache", torch.zeros(8, 16))
        self.register_buffer("rows", torch.tensor([7, 0, 2, 5]))

    def forward(self, ids):
        y = self.layers(self.table(ids))
        self.cache.index_copy_(0, self.rows, y)
        return y


@pytest.fixture(scope="module")
def eager():
    torch.manual_seed(0)
    return Model().requires_grad_(False)


@pytest.fixture(scope="module")
def real(eager):
    return imported(eager, IDS)


@pytest.fixture(scope="module")
def due(real):
    return real.profile(IDS).cycles


def on_meta(eager, *real_buffers):
    model = copy.deepcopy(eager).to("meta")
    program = torch.export.export(model, (IDS.to("meta"),))
    program.state_dict.update({name: getattr(eager, name) for name in real_buffers})
    return tl.from_torch(program)


@pytest.fixture(scope="module")
def meta(eager):
    return on_meta(eager, "rows")


def test_a_model_takes_as_long_without_its_weights(real, meta, due):
    for model in real, meta:
        found = model.time(IDS)
        assert (found.cycles, found.stand_ins) == (due, ())


def test_attention_has_one_graph_on_every_device():
    layer, x = (
        nn.MultiheadAttention(16, 2, batch_first=True).bfloat16(),
        normal(2, 8, 16).bfloat16(),
    )
    graphs = []
    for device in "cpu", "meta":
        model = Function(lambda y: layer(y, y, y, need_weights=False)[0])
        model.layer = layer.to(device)
        graphs.append(str(imported(model, x.to(device)).module))
    assert graphs[0] == graphs[1]


def test_real_indices_steer_a_program_that_was_exported_without_them():
    table, ids = torch.empty(2**17, 4096, device="meta"), IDS.to("meta")
    model = imported(Function(lambda table, ids: table[ids]), table, ids)
    assert not model.time(table, IDS).stand_ins
    assert model.time(table, ids).stand_ins


def test_values_are_refused_until_the_weights_are_filled_in(eager, real):
    model = on_meta(eager)
    for run in model, model.profile:
        with pytest.raises(tl.CompileError, match=r"(?s)'table.weight' and 6 more .*\.time\(\)"):
            run(IDS)
    with pytest.raises(tl.CompileError, match="'ids' has a shape but no values"):
        real(IDS.to("meta"))
    model.weights.update(reversed(real.weights.items()))
    assert_close(model(IDS), copy.deepcopy(eager)(IDS))


def test_weights_are_those_at_the_import_and_timing_copies_none():
    layer, x = nn.Linear(4, 4), normal(2, 4)
    expected, model = layer(x), imported(layer, x)
    model.time(x)
    assert torch._C._is_cow_tensor(layer.weight)
    layer.weight.data.zero_()
    assert_close(model(x), expected)


def test_a_model_is_saved_without_its_weights(real, meta, due, tmp_path, capsys):
    graph, lowered, ids = (str(tmp_path / name) for name in ("m.mlir", "n.mlir", "ids.npy"))
    np.save(ids, IDS.numpy())
    for save in lambda: meta.save(graph), lambda: real.save(graph, weights=False):
        save()
        with np.load(tmp_path / "m.npz") as kept:
            assert {name: x.tolist() for name, x in kept.items()} == {"rows": [7, 0, 2, 5]}
        found = tl.compile(tl.load(graph)).time(IDS)
        assert (found.cycles, found.stand_ins) == (due, ())
    assert tile_opt.main([graph, "--tile-compile", "-o", lowered]) == 0
    for file in graph, lowered:
        assert tile_run.main([file, "--input", ids, "--timing-only"]) == 0
        assert tile_run.main([file, "--input", ids]) == 1
        assert "and 5 more were saved without values" in capsys.readouterr().err


def test_a_model_that_has_no_values_at_all_is_one_file(eager, tmp_path):
    on_meta(eager).save(tmp_path / "m.mlir")
    assert [path.name for path in tmp_path.iterdir()] == ["m.mlir"]
    assert tile_run.main([str(tmp_path / "m.mlir"), "--timing-only"]) == 0


def test_the_backend_times_meta_tensors():
    runs, layer, x = [], nn.Linear(16, 8), normal(4, 16)
    options = {"on_profile": runs.append}
    compiled = torch.compile(Function(layer), backend=tl.torch_backend, options=options)
    with torch.no_grad():
        compiled(x)
        layer.to("meta")
        y = compiled(x.to("meta"))
    assert (y.is_meta, y.shape) == (True, (4, 8))
    assert runs[0].cycles == runs[1].cycles


def test_meta_tensors_stand_for_the_arrays_of_a_jitted_function():
    table = torch.empty(8, 16, dtype=torch.bfloat16, device="meta")
    lookup = tl.jit(lambda x, ids: table[ids] * x)
    found = lookup.time(table[:4], IDS)
    assert (found.gm_write_bytes >= 4 * 16 * 2, found.stand_ins) == (True, ())
    with pytest.raises(tl.CompileError, match=r"\.time\(\)"):
        lookup(table[:4], IDS.numpy())


def origins_in(module):
    ops = (op for op in module.walk() if isinstance(op, Opcode))
    return {(x.scope, x.op, x.position.line) for op in ops for x in origins_of(op)}


def test_a_saved_graph_has_the_origins_of_its_ops(real, tmp_path):
    real.save(tmp_path / "m.mlir")
    found = origins_in(tl.load(tmp_path / "m.mlir"))
    assert found >= {("", "aten.index_copy_", line_of(Model.forward, "index_copy_"))}
    for scope in "layers.0", "layers.1":
        assert found >= {
            (scope, "aten.exp", line_of(Block.forward, "exp")),
            (scope, "aten.copy_", line_of(Block.forward, "y[0] =")),
            (f"{scope}.up", "aten.linear", line_of(Block.forward, "self.up")),
            (scope, "aten.div", line_of(Block.forward, "self.up")),
        }


def test_rows_name_the_module_and_the_op_both_ways(eager, real):
    runs = []
    options = {"on_profile": runs.append}
    torch.compile(copy.deepcopy(eager), backend=tl.torch_backend, options=options)(IDS)
    line = line_of(Block.forward, "self.up")
    for profile in runs[0], real.time(IDS):
        rows = {(row.scope, row.op, row.position.line) for row in profile.ops}
        assert rows >= {(f"layers.{n}.up", "aten.linear", line) for n in range(2)}
