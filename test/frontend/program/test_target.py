"""Parts, and files that change them."""

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES, parse
from tilec.frontend.program.target import resolve_chip, select_chip
from tilec.tile_dialect.chips import CHIPS, chip_of
from tilec.tile_dialect.diagnostics import CompileError


@pytest.mark.parametrize(
    ("name", "arch", "cube_cores", "mhz", "hbm_tb_per_s"),
    [
        ("910B2", 2201, 24, 1800, 1.5),
        ("Ascend910B3", 2201, 20, 1800, 1.5),
        ("910b4", 2201, 20, 1500, 0.75),
        ("950PR_9599", 3510, 36, 1650, 1.625),
        ("950DT_9582", 3510, 32, 1650, 3.22),
    ],
)
def test_a_part_has_its_cores_clock_and_hbm(name, arch, cube_cores, mhz, hbm_tb_per_s):
    chip = resolve_chip(name)
    assert (chip.arch, chip.mhz) == (arch, mhz)
    assert chip.cores == {"AIC": cube_cores, "AIV": 2 * cube_cores}
    assert chip.hbm_rate * mhz / 1e6 == pytest.approx(hbm_tb_per_s, rel=1e-3)


@pytest.mark.parametrize(("name", "arch"), [("2201", 2201), ("910B1", 2201), ("950PR_9589", 3510)])
def test_a_default_part_is_recorded_as_its_architecture_alone(name, arch):
    module = parse("builtin.module {}")
    select_chip(module, "910B4")
    assert select_chip(module, name) is CHIPS[arch]
    assert list(module.attributes) == ["tile.arch"]


def test_a_dump_keeps_the_chip_without_its_file(tmp_path):
    file = tmp_path / "chip.toml"
    file.write_text('base = "910B3"\nub_kib = 256\nhbm_gb_per_s = 1234.56\n')
    module = parse("builtin.module {}")
    chip = select_chip(module, file)
    file.unlink()
    assert chip_of(parse(str(module))) is chip
    assert (chip.memories["ub"].size, chip.cores["AIC"]) == (256 * 1024, 20)
    assert chip.hbm_rate == pytest.approx(1234.56e9 / 1800e6)
    assert str(chip) == "910B3 with hbm_gb_per_s = 1234.56, ub_kib = 256"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("ub_kib = 256", 1, "'base' must name the part"),
        ('# what if\nbase = "910B9"', 2, "no architecture '910B9'"),
        ("base = 2201\n\nub_kb = 256", 3, "did you mean 'ub_kib'"),
        ("base = 2201\n[memory]\nub = 1", 2, "no setting 'memory'"),
        ("base = 2201\ncube_cores = 0", 2, "a whole number from 1 to 256, not 0"),
        ("base = 2201\ncube_cores = true", 2, "a whole number"),
        ("base = 2201\nub_kib = 200.5", 2, "a whole number"),
        ("base = 2201\nhbm_gb_per_s = nan", 2, "a number from 1"),
        ("base = 2201\nmhz = fast\n", 2, "cannot read this TOML file"),
        ('base = 2201\nmhz = "fast', 2, "cannot read this TOML file"),
    ],
)
def test_a_bad_file_gets_a_located_error(tmp_path, text, line, message):
    file = tmp_path / "chip.toml"
    file.write_text(text)
    with pytest.raises(CompileError, match=message) as caught:
        resolve_chip(str(file))
    position = caught.value.diagnostics[0].position
    assert (position.file, position.line) == (str(file), line)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('tile.arch = 3510, tile.chip = {base = "910B2"}', "tile.arch must be 2201"),
        ('tile.arch = 2201, tile.chip = "910B2"', "must be a dictionary"),
        ('tile.arch = 2201, tile.chip = {base = "910B2", mhz = [1]}', "'mhz' must be"),
    ],
)
def test_a_module_must_describe_one_chip(attributes, message):
    with pytest.raises(CompileError, match=message):
        chip_of(parse(f"builtin.module attributes {{{attributes}}} {{}}"))


def test_a_lowered_module_stays_with_its_part():
    module = parse('builtin.module attributes {tile.arch = 2201, npu.stages = ["converted"]} {}')
    with pytest.raises(CompileError, match="lowered for 2201, not for 910B4"):
        select_chip(module, "910B4")


EXP = """
func.func @f(%x: tensor<512x1024xf32>) -> tensor<512x1024xf32> {
  %y = tile.exp %x : (tensor<512x1024xf32>) -> tensor<512x1024xf32>
  func.return %y : tensor<512x1024xf32>
}"""
X = np.zeros((512, 1024), np.float32)


def test_a_kernel_runs_on_the_cores_and_at_the_clock_of_its_part():
    kernel = tl.jit(lambda x: np.exp(x), arch="910B4")
    np.testing.assert_array_equal(kernel(X), np.exp(X))
    profile = kernel.profile(X)
    assert profile.cores_used["AIV"] == 40
    assert profile.time_us == profile.cycles / 1500


def test_a_profile_names_its_part_and_what_was_changed(tmp_path):
    (file := tmp_path / "chip.toml").write_text('base = "ascend910b3"\nub_kib = 256\n')
    assert tl.compile(parse(EXP), arch=3510).time(X).chip == {"base": "950PR_9589"}
    assert tl.compile(parse(EXP), arch=file).time(X).chip == {"base": "910B3", "ub_kib": 256}


def test_a_convolution_still_fits_when_only_l0b_grows(tmp_path):
    (file := tmp_path / "chip.toml").write_text("base = 2201\nl0b_kib = 1024\n")
    module, random = tl.load(EXAMPLES / "conv2d.mlir"), np.random.default_rng(0)
    shapes = (4, 64, 56, 56), (128, 64, 3, 3), (128,)
    inputs = [random.integers(-1, 2, shape).astype(np.float16) for shape in shapes]
    np.testing.assert_array_equal(tl.run(module, *inputs, arch=file), tl.interpret(module, *inputs))


def test_tuned_tiles_belong_to_their_part(tmp_path):
    tl.tune(parse(EXP), X, arch="910B4", trials=1).save(tmp_path / "tiles.json")
    tuning, other = tl.Tuning.load(tmp_path / "tiles.json"), parse(EXP)
    assert chip_of(tuning.apply(parse(EXP))) is resolve_chip("910B4")
    select_chip(other, "910B3")
    with pytest.raises(CompileError, match="tuned for 910B4, not 910B3"):
        tuning.apply(other)
