import numpy as np
import pytest
from rich.color import Color, ColorSystem
from safetensors.numpy import save_file

import ckptscope
from ckptscope.analysis.values.tiles import activation_tiling, kernel_tiling, read_tiles
from ckptscope.model import Tensor
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import to_plain
from ckptscope.render.layout.rows import fitted_lines
from ckptscope.render.plots.pictures import Display, palette_of
from tests.analysis.diff.edits import normal, onnx_model


@pytest.mark.parametrize(
    ("name", "stated", "order"),
    [
        ("c", "pt", (0, 3, 1, 2)),
        ("c", "mlx", (0, 1, 2, 3)),
        ("c.weight", None, (0, 3, 1, 2)),
        ("c/kernel", None, (1, 2, 3, 0)),
    ],
)
def test_filters_come_out_the_same_from_each_layout(tmp_path, name, stated, order):
    """Both pairs of axes of `Conv2d(3, 3, 5)` are square."""
    filters = np.arange(3.0 * 5 * 5 * 3).reshape(3, 5, 5, 3)
    save_file(
        {name: filters.transpose(order).copy()}, tmp_path / "m.safetensors", stated and {"format": stated}
    )
    with ckptscope.open(tmp_path / "m.safetensors") as model:
        tiling = kernel_tiling(model, model.tensors[name])
        np.testing.assert_array_equal(read_tiles(model.tensors[name], tiling, range(1, 3), None), filters[1:])
        assert not tiling.is_guess


def test_axes_follow_the_ops_through_transposes(tmp_path):
    nodes = [
        ("Transpose", "first", "x", {"perm": [0, 3, 1, 2]}),
        ("Transpose", "kernel", "w", {"perm": [3, 2, 0, 1]}),
        ("Conv", "conv", "first kernel"),
        ("Transpose", "last", "conv", {"perm": [0, 2, 3, 1]}),
        ("Relu", "relu", "last"),
        ("MatMul", "scores", "relu relu"),
        ("Softmax", "attention", "scores"),
    ]
    model = onnx_model(tmp_path / "m.onnx", nodes, [1, 4, 4, 3], w=normal(1, 1, 3, 4))
    assert kernel_tiling(model, model.tensors["w"])[1:5] == (3, 0, 1, 2)
    found = {name: activation_tiling(model, name, (1, 4, 4, 4))[:4] for name in ("conv", "relu", "attention")}
    assert found == {
        "conv": ("channels", 1, 2, 3),
        "relu": ("channels", 3, 1, 2),
        "attention": ("heads", 1, 2, 3),
    }
    assert activation_tiling(model, "x", (1, 4, 4, 3))[:5] == ("pictures", 0, 1, 2, 3)
    values = np.zeros((1, 4, 4, 4))
    values[0, 0, 0, 1], values[0, 0, 3, 3] = -5, np.nan
    small = read_tiles(
        Tensor.from_array("t", values), activation_tiling(model, "conv", values.shape), range(1), 0, 3
    )
    np.testing.assert_array_equal(small[0, ..., 0], [[-5, 0], [0, np.nan]])


def luminance(colour, system):
    channels = np.array(Color.parse(colour).downgrade(system).get_truecolor().normalized)
    return channels**2.2 @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("system", [ColorSystem.TRUECOLOR, ColorSystem.EIGHT_BIT])
@pytest.mark.parametrize("is_dark", [True, False])
def test_heatmaps_change_steadily_in_brightness(is_dark, system):
    display = Display(is_dark, True, system is ColorSystem.EIGHT_BIT)
    both = palette_of(display, True)
    for ramp in (palette_of(display, False), both[len(both) // 2 :], both[len(both) // 2 :: -1]):
        steps = np.diff([luminance(each, system) for each in ramp])
        assert (steps > 0).all() if is_dark else (steps < 0).all()


def test_paths_break_at_their_separators_and_tables_only_in_their_last_cell():
    def lines(line, width=20):
        return list(map(to_plain, fitted_lines(line, width)))

    assert lines("in /home/someone/models/resnet.onnx now") == [
        "in /home/someone/",
        "models/resnet.onnx",
        "now",
    ]
    (short,), (wide,) = (
        columns([["key", "one two three four five"]]),
        columns([["a long name", "1.5", "2.5", "3.5"]]),
    )
    assert lines(short) == ["key  one two three", "     four five"]
    assert lines(wide) == ["a long name  1.5  2.5  3.5"]
