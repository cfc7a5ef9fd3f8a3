import numpy as np
import pytest
from PIL import Image

from ckptscope.analysis.diff.run.compare import Options
from ckptscope.analysis.run.request import Inputs
from ckptscope.readers import open_model
from ckptscope.tui.workspace import Comparison, RunOptions
from tests.analysis.diff.edits import onnx_model
from tests.support import FIXTURES, expected
from tests.tui.driving import browsing


def names(user):
    return [row.cells[1].strip() for row in user.view.rows]


def residual(folder, poisoned=None):
    """Four blocks of `x + relu(x @ w)`."""
    nodes, weights = [], {}
    for at in range(4):
        x = f"block{at - 1}/sum" if at else "x"
        nodes += [
            ("MatMul", f"block{at}/product", f"{x} w{at}"),
            ("Relu", f"block{at}/relu", f"block{at}/product"),
            ("Add", f"block{at}/sum", f"{x} block{at}/relu"),
        ]
        weights[f"w{at}"] = np.eye(3) * (np.nan if at == poisoned else 1)
    onnx_model(folder / "model.onnx", nodes, ["n", 3], **weights).close()
    return folder / "model.onnx"


async def test_a_saved_model_is_drawn_as_its_layers_with_their_edges(snapshot):
    async with browsing("savedmodel-tf2") as user:
        await user.press("4")
        assert names(user)[:2] == ["image", "conv2d"]
        assert "●─╯" in user.screen
        assert await user.steady_screen() == snapshot


async def test_a_repeat_unfolds_and_the_raw_nodes_are_a_key_away(tmp_path):
    async with browsing(residual(tmp_path)) as user:
        await user.press("4", "j")
        assert (len(names(user)), "4 times" in user.screen) == (4, True)
        await user.press("enter", "G", "m")
        assert user.view.place.outputs == ["block3/sum"]
        await user.press("p", "m")
        assert (len(names(user)), user.view.selected().fetch) == (10, "block2/sum")
        await user.press("h")
        assert len(names(user)) == 4


async def test_one_run_marks_every_row_and_a_folded_row_covers_its_blocks(tmp_path):
    async with browsing(residual(tmp_path)) as user:
        await user.press("4", "v")
        await user.answer("[[-1, 0, 3], [1, 1, 1]]")
        (row,) = (line for line in user.screen.splitlines() if "●─╯" in line)
        assert {"[2,3]", "-1", str(3 * 2**4)} <= set(row.split())
        assert [user.view.report.described[f"block{at}/sum"].max for at in range(4)] == [6, 12, 24, 48]


async def test_n_unfolds_the_block_that_makes_the_first_nan(tmp_path):
    async with browsing(residual(tmp_path, poisoned=2)) as user:
        await user.press("4", "v", "enter", "n")
        assert user.view.selected().fetch == "block2/relu"
        assert "NaN" in next(line for line in user.screen.splitlines() if "▌" in line)


async def test_keys_in_one_burst_reach_the_view_that_they_are_meant_for():
    async with browsing("catsdogs-run") as user:
        await user.type("4/LRN norm")
        assert [row.cells[2] for row in user.view.rows] == ["LRN", "LRN"]
        assert user.app.views["variables"].pane.search.value == ""


async def test_a_picture_goes_in_by_completion_and_feature_maps_come_out(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    async with browsing("converted-pair/model.ckpt-10") as user:
        await user.press("4", "enter")
        await user.type(f"{tmp_path}/pic")
        await user.press("tab", "enter")
        np.testing.assert_allclose(user.view.canvas.tensor.numpy()[0], pixels / 255, rtol=1e-6)
        assert "1 picture of 16×16; red, green and blue" in user.screen  # noqa: RUF001
        await user.press("escape", "j", "enter")
        assert (user.view.canvas.mode, user.view.canvas.tiling[:4]) == ("tiles", ("channels", 3, 1, 2))
        await user.press("l", "enter")
        assert (user.view.canvas.mode, user.view.canvas.position[3]) == ("heatmap", 1)


async def test_scores_show_their_top_classes_under_the_labels(tmp_path):
    onnx_model(tmp_path / "m.onnx", [("Softmax", "y", "x")], [1, 3]).close()
    (tmp_path / "labels.txt").write_text("ant\nbee\ncow\n")
    async with browsing(tmp_path / "m.onnx") as user:
        await user.press("4", "v")
        await user.type(f"[[0, {np.log(6)}, {np.log(3)}]]")
        await user.press("up")
        await user.answer(str(tmp_path / "labels.txt"))
        await user.press("G")
        assert "bee 0.6, cow 0.3, ant 0.1" in user.screen
        await user.press("enter")
        assert "bee 0.6  cow 0.3" in user.screen


async def test_a_comparison_of_runs_opens_at_the_first_difference():
    other = open_model("converted-pair/bad-padding.onnx")
    comparison = Comparison(other, runs=RunOptions(Inputs(random=True), Options()))
    fault = expected("converted-pair")["truth"]["bad"]["bad-padding.onnx"]
    async with browsing("converted-pair/model.ckpt-10", first_view="graph", comparison=comparison) as user:
        assert user.name == fault["tf_node"]
        assert "The models first differ" in user.screen
        assert next(line for line in user.screen.splitlines() if "pool1" in line).count("equal") == 2


async def test_a_quantized_model_opens_at_its_costliest_layer():
    case = "conversions/qdq-outlier-channel"
    options = RunOptions(Inputs(), Options(data=str(FIXTURES / case / "samples.npz")))
    comparison = Comparison(open_model(f"{case}/int8.onnx"), runs=options)
    async with browsing(f"{case}/model.onnx", first_view="graph", comparison=comparison) as user:
        assert user.view.selected().fetch in expected(case)["truth"]["int8.onnx"]["layer"]


@pytest.mark.parametrize("width", [80, 120])
async def test_shapes_stay_in_sight_beside_the_values(width):
    async with browsing("alexnet", (width, 24)) as user:
        await user.press("4", "v", "enter")
        shape = ",".join(map(str, user.view.flow.layers[1].shape))
        assert f"[{shape}]" in user.screen
        assert "max values" in user.screen


async def test_the_palette_finds_tensors_and_nodes_inside_functions():
    async with browsing("savedmodel-tf2") as user:
        await user.type(":small_cnn Softmax")
        user.send("enter", "enter")
        await user.wait_until_idle()
        assert (user.view.place.node.op, len(user.view.scope.path)) == ("Softmax", 2)
        await user.type(":features/kernel")
        await user.press("enter")
        assert user.view.selected().tensor.ndim == 2


def lookup(path):
    """It takes the logarithm of the entries `x` of a table of three, so it fails on any larger index."""
    nodes = [("Cast", "ids", "x", {"to": 7}), ("Gather", "rows", "table ids"), ("Log", "y", "rows")]
    return onnx_model(path, nodes, ["n"], table=[-1, 1, 2])


async def test_a_run_that_failed_is_not_said_to_have_no_nan(tmp_path):
    lookup(tmp_path / "m.onnx").close()
    async with browsing(tmp_path / "m.onnx") as user:
        await user.press("4", "v")
        await user.answer("[0, 9]")
        await user.press("n")
        assert user.last_notice.startswith("The last run failed")
        user.app.clear_notifications()
        await user.wait_for("the last run failed ·")
        await user.press("v")
        await user.answer("[1, 2]")
        await user.press("n")
        assert user.last_notice == "No layer gives a NaN or an Inf."
        assert "last run failed" not in user.screen


async def test_a_comparison_that_fails_does_not_keep_the_earlier_verdict(tmp_path):
    path = residual(tmp_path)
    async with browsing(path, (160, 40), first_view="graph", comparison=Comparison(open_model(path))) as user:
        assert "they agree" in user.screen
        await user.press("d")
        await user.answer("[[1, 2]]")
        assert "d runs it again" in user.screen
        assert "they agree" not in user.screen
