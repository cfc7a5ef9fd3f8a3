import numpy as np
from safetensors.numpy import save_file

from ckptscope.readers import open_model
from ckptscope.tui.workspace import Comparison
from tests.support import expected
from tests.tui.driving import browsing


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
