import json
import shutil

import numpy as np
from safetensors.numpy import save_file

from ckptscope.readers import open_model
from ckptscope.tui.workspace import Comparison
from tests.analysis.diff.edits import onnx_model
from tests.support import expected
from tests.tui.driving import browsing, saved


async def test_the_tree_is_coloured_by_change_and_the_histograms_are_overlaid(
    tmp_path, monkeypatch, snapshot
):
    bell = np.repeat(np.arange(21, dtype=np.float32), 11 - abs(np.arange(21) - 10))
    save_file({"fc.w": bell, "fc.b": bell[:2], "old": bell[:2], "head": bell[:3]}, tmp_path / "a.safetensors")
    save_file(
        {"fc.w": bell * 1.5, "fc.b": bell[:2], "new": bell[:2], "head": bell[:4]}, tmp_path / "b.safetensors"
    )
    monkeypatch.chdir(tmp_path)
    comparison = Comparison(open_model("b.safetensors"))
    async with browsing("a.safetensors", (120, 24), first_view="diff", comparison=comparison) as user:
        await user.press("a", "j", "j", "j")
        assert "Δ 50.0%" in user.screen
        assert len({user.app.screen.get_style_at(56, y).color for y in range(5, 10)}) == 5
        assert await user.steady_screen() == snapshot
        await user.press("tab", "G", "j", "j", "enter")
        np.testing.assert_array_equal(user.view.canvas.tensor.numpy(), bell * 1.5)
        assert "in b.safetensors: fc.w" in user.screen


async def test_opening_again_takes_both_models_as_they_are_now(tmp_path):
    a, b = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    for path in (a, b):
        save_file({"w": np.ones(4, np.float32)}, path)
    async with browsing(a, first_view="diff", comparison=Comparison(open_model(b))) as user:
        assert "identical" in user.screen
        b.unlink()
        save_file({"w": np.full(4, 1.25, np.float32)}, b)
        await user.press("R")
        assert "Δ 25.0%" in user.screen


async def test_the_options_of_the_command_line_apply():
    comparison = Comparison(open_model("converted-pair/good.onnx"), ["conv1/*"], "auto")
    async with browsing(
        "converted-pair/model.ckpt-10", (160, 40), first_view="diff", comparison=comparison
    ) as user:
        await user.press("a")
        await user.find("conv1/kernel")
        permutation = expected("converted-pair")["truth"]["weights"]["conv1/kernel"]["permutation"]
        assert f"transposed {permutation}" in user.screen
        assert set(user.view.compared.counts_in(user.view.compared.root)) == {"identical", "left aside"}
        assert user.view.selected().command.endswith("--match conv1/kernel --pair auto")


async def test_a_link_reaches_a_variable_before_its_view_was_ever_shown():
    async with browsing("catsdogs-run", first_view="diff") as user:
        await user.press("3", "G", "enter", "j", "j", "enter")
        assert f"{user.name}:0" == expected("catsdogs-run")["collections"]["variables"][2]
        assert user.view is user.app.views["variables"]


async def test_a_checkpoint_of_a_run_is_compared_with_the_one_before():
    async with browsing("diverged-run/model.ckpt-300") as user:
        await user.press("7")
        diff = user.view.compared.diff
        assert (diff.a.step, diff.b.step) == (250, 300)
        await user.find("fc2/kernel")
        assert "became NaN" in user.screen
        await user.press("[")
        assert (user.view.compared.diff.b.step, user.name) == (250, "fc2/kernel")


def first_row(user):
    return next(line for line in user.screen.splitlines() if "both models" in line)


async def test_equal_weights_in_different_graphs_are_not_called_the_same(tmp_path):
    a, b = (
        onnx_model(tmp_path / f"{op}.onnx", [("MatMul", "p", "x w"), (op, "y", "p")], [1, 3], w=np.eye(3))
        for op in ("Relu", "Tanh")
    )
    with a, b:
        async with browsing(a.path, first_view="diff", comparison=Comparison(b)) as user:
            assert "they differ" in first_row(user)
            await user.press("n")
            assert user.last_notice.startswith("The models differ")


async def test_a_comparison_that_missed_a_shard_is_not_called_the_same(tmp_path):
    folder = shutil.copytree("safetensors-sharded", tmp_path / "model")
    min(folder.glob("*.safetensors")).unlink()
    async with browsing(folder, first_view="diff", comparison=Comparison(open_model(folder))) as user:
        assert "could not tell" in first_row(user)
        await user.press("n")
        assert user.last_notice.startswith("The comparison is incomplete")


async def test_settings_that_differ_are_listed_with_their_values(tmp_path):
    for name, theta in (("a", 10000), ("b", 500000)):
        (tmp_path / name).mkdir()
        saved(tmp_path / name, w=np.ones(4, np.float32))
        (tmp_path / name / "config.json").write_text(json.dumps({"model_type": "llama", "rope_theta": theta}))
    comparison = Comparison(open_model(tmp_path / "b"))
    async with browsing(tmp_path / "a", (160, 40), first_view="diff", comparison=comparison) as user:
        assert "they differ" in first_row(user)
        assert "10000 in A  500000 in B" in user.screen


async def test_the_copied_command_compares_the_same_tensors(tmp_path):
    weight = np.ones(4, np.float32)
    save_file({"x": weight, "y": weight, "z": weight * 2}, tmp_path / "b.safetensors")
    comparison = Comparison(open_model(tmp_path / "b.safetensors"), ["x", "y"])
    a = saved(tmp_path, x=weight, y=weight, z=weight)
    async with browsing(a, first_view="diff", comparison=comparison, follow_links=True) as user:
        assert "same" in first_row(user)
        await user.press("Y")
        assert user.app.clipboard.endswith("b.safetensors --match x --match y --follow-links")


async def test_a_faithful_comparison_accepts_the_transposes_of_a_conversion():
    comparison = Comparison(open_model("converted-pair/good.onnx"), faithful=True)
    async with browsing("converted-pair/model.ckpt-10", first_view="diff", comparison=comparison) as user:
        assert "same" in first_row(user)
        assert user.view.selected().command.endswith("good.onnx --faithful")
