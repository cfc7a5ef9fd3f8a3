"""What can be done without leaving the browser."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ckptscope
from ckptscope.readers import open_model
from ckptscope.tui.workspace import Comparison
from scripts.browser_monkey import browse_at_random
from tests.tui.driving import browsing, saved

RAMP = np.arange(6, dtype=np.float32).reshape(2, 3)


def layers(count=12, **changed):
    return {
        f"model.layers.{at}.{kind}.weight": RAMP for at in range(count) for kind in ("up", "down")
    } | changed


def names(user):
    return [item.name for item, _, _ in user.view.pane.list.rows]


async def test_repeated_layers_fold_into_rows_that_open(tmp_path):
    async with browsing(saved(tmp_path, **layers())) as user:
        assert names(user)[1:] == [
            f"model.layers.{{0..11}}.{rest}" for rest in ("", "down.weight", "up.weight")
        ]
        await user.press("G", "enter", "j", "j")
        assert user.name == "model.layers.1.up.weight"
        await user.press("u")
        assert user.name == "model.layers.1.up.weight"
        assert "model.layers.11." in names(user)


async def test_a_click_on_a_column_sorts_by_it(tmp_path):
    async with browsing(saved(tmp_path, a=RAMP, b=RAMP * 3, c=RAMP * 2 + 100)) as user:
        for column, order in (("std", "bca"), ("max", "cba")):
            await user.pilot.click(offset=(user.screen.splitlines()[3].index(column), 3))
            await user.wait_until_idle()
            assert names(user)[1:] == list(order)
        assert f"{RAMP.std() * 3:.3g}" in user.screen


async def test_the_map_opens_at_the_odd_one(tmp_path):
    async with browsing(saved(tmp_path, **layers(40, **{"model.layers.31.up.weight": RAMP * 9}))) as user:
        await user.press("m")
        assert user.name == "model.layers.31.up.weight"
        assert "9× the median" in user.screen  # noqa: RUF001
        await user.press("h", "k", "m")
        assert user.name == "model.layers.30.down.weight"


async def test_changes_are_ranked_and_subtracted_and_mapped(tmp_path):
    small, large = "model.layers.2.up.weight", "model.layers.7.down.weight"
    save_file(layers(**{small: RAMP * 1.5, large: RAMP * 4}), tmp_path / "b.safetensors")
    async with browsing(saved(tmp_path, **layers())) as user:
        await user.press("C")
        await user.answer(str(tmp_path / "b.safetensors"))
        assert (names(user), "not listed: 22 alike" in user.screen) == (["", large, small], True)
        await user.press("a", "n", "n", "d")
        assert user.view.canvas.mode == "heatmap"
        np.testing.assert_array_equal(user.view.canvas.tensor.numpy(), RAMP / 2)
        await user.press("escape", "m")
        assert user.name == large


async def test_a_transposed_pair_is_subtracted_in_the_layout_of_b(tmp_path):
    np.savez(tmp_path / "b.npz", w=RAMP.T + 0.001)
    comparison = Comparison(open_model(tmp_path / "b.npz"), pairing="auto")
    async with browsing(saved(tmp_path, w=RAMP), first_view="diff", comparison=comparison) as user:
        await user.press("n", "d")
        np.testing.assert_allclose(user.view.canvas.tensor.numpy(), np.full((3, 2), 0.001), rtol=1e-3)


async def test_metadata_is_searched_by_key_and_value(tmp_path):
    stated = {f"key{at}": f"value{at}" for at in range(40)}
    save_file({"w": RAMP}, tmp_path / "m.safetensors", stated)
    async with browsing(tmp_path / "m.safetensors") as user:
        await user.press("8")
        assert sorted(names(user)) == sorted(stated)
        await user.find("value37")
        await user.press("y")
        assert (names(user), user.app.clipboard) == (["key37"], "value37")


async def test_exactly_the_marked_tensors_are_exported(tmp_path):
    async with browsing("catsdogs-run") as user:
        await user.press("j", "j", "x", "x", "e")
        await user.answer(str(tmp_path / "part.safetensors"))
        stored = user.app.workspace.model.tensors
        written = load_file(tmp_path / "part.safetensors")
        assert sorted(written) == ["conv1/biases", "conv1/weights"]
        assert all((stored[name].numpy() == values).all() for name, values in written.items())


async def test_another_model_is_opened_and_a_wrong_path_is_explained():
    async with browsing("catsdogs-run") as user:
        await user.press("4", "O")
        await user.answer("onnx-nann")
        assert "no such file" in user.screen
        await user.press("backspace", "enter")
        assert (user.app.workspace.model.format, list(user.app.views)) == ("onnx", ["variables"])


async def test_a_live_run_is_followed_past_a_checkpoint_that_is_half_written(tmp_path, monkeypatch):
    monkeypatch.setattr("ckptscope.tui.app._FOLLOW_SECONDS", 0.05)
    for step in (1, 2):
        save_file({"w": RAMP * step}, tmp_path / f"model-{step}.safetensors")
    async with browsing(tmp_path / "model-1.safetensors") as user:
        await user.wait_for("Follow")
        user.send("F")
        await user.wait_for("model-2.safetensors")
        whole = (tmp_path / "model-2.safetensors").read_bytes()
        (tmp_path / "model-3.safetensors").write_bytes(whole[:-4])
        await user.pilot.pause(0.3)
        assert user.app.workspace.model.path.endswith("model-2.safetensors")
        shutil.copy(tmp_path / "model-2.safetensors", tmp_path / "model-3.safetensors")
        await user.wait_for("model-3.safetensors")


async def test_the_cursor_of_the_timeline_opens_its_checkpoint():
    async with browsing("diverged-run/model.ckpt-300") as user:
        await user.press("6", ",", ",")
        assert (user.view.step, user.app.workspace.model.step) == (200, 300)
        await user.press("o")
        assert user.app.workspace.model.step == 200


async def test_a_pane_is_zoomed_until_escape():
    async with browsing("alexnet", (160, 30)) as user:
        await user.press("z")
        assert (user.view.pane.outer_size.width, "Details" in user.screen) == (160, False)
        await user.press("tab")
        assert user.view.details.outer_size.width == 160
        await user.press("escape")
        assert user.view.pane.outer_size.width + user.view.details.outer_size.width == 160


async def test_the_theme_is_remembered():
    for is_dark in (True, False, True):
        async with browsing("add-graph") as user:
            assert user.app.current_theme.dark == is_dark
            await user.press("t")


async def test_a_match_narrows_the_list_until_escape():
    async with browsing("catsdogs-run", match=["conv2/*"]) as user:
        assert all(name.startswith("conv2/") for name in names(user)[1:])
        await user.press("escape")
        assert "conv1/weights" in names(user)


@pytest.mark.parametrize(
    ("tensors", "said"),
    [
        ({"attn.mask": np.triu(np.full((4, 4), -np.inf, np.float32), 1), "w": RAMP}, "─ no fault found ─"),
        ({"fc.weight": np.zeros((64, 64), np.float32), "w": RAMP}, "no fault found, but 1 warning"),
        ({"fc.weight": RAMP * np.nan}, "not sound: 1 problem"),
    ],
)
async def test_the_verdict_and_the_marks_are_those_of_check(tmp_path, tensors, said):
    async with browsing(saved(tmp_path, **tensors)) as user:
        assert said in user.screen
        named = {each["tensor"] for each in ckptscope.check(tmp_path / "model.safetensors")["findings"]}
        assert set(user.view.readings.flaws) == named


async def test_a_view_with_nothing_to_show_is_dim_in_the_tab_bar():
    async with browsing("safetensors") as user:
        assert "3 collections 4 graph 5 run 6 timeline 7 diff" in user.screen
    async with browsing("catsdogs-run") as user:
        await user.wait_for("3 Collections 4 Graph 5 Run 6 Timeline 7 Diff")


async def test_a_quantized_weight_shows_its_integers_by_a_key():
    async with browsing("conversions/qdq-outlier-channel/int8.onnx") as user:
        model = user.app.workspace.model
        name, weight = next(iter(model.quantized.items()))
        user.view.reveal(model.weights[name])
        await user.wait_until_idle()
        await user.press("enter", "s")
        assert user.view.canvas.tensor is model.tensors[weight.stored[0]]
        await user.press("s")
        assert user.view.canvas.tensor is model.weights[name]


@pytest.mark.parametrize("seed", [0, 1, 2])
async def test_random_keys_clicks_and_resizes_end_in_no_error(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await browse_at_random(100, seed)


@pytest.mark.parametrize("name", ["part.safetensors", "part.ckpt"])
async def test_an_export_replaces_a_file_only_when_it_is_confirmed(tmp_path, name):
    def exported():
        with open_model(tmp_path / "out" / name) as model:
            return list(model.tensors)

    (tmp_path / "out").mkdir()
    async with browsing(saved(tmp_path, a=RAMP, b=RAMP)) as user:
        for _ in range(2):
            await user.press("j", "e")
            await user.answer(str(tmp_path / "out" / name))
            assert exported() == ["a"]
        assert "Press Enter again" in user.screen
        await user.press("enter")
        assert exported() == ["b"]


async def test_a_long_value_is_copied_whole_and_quoted_in_part(tmp_path):
    save_file({"w": RAMP}, tmp_path / "m.safetensors", {"template": "word " * 2000})
    async with browsing(tmp_path / "m.safetensors") as user:
        await user.press("8", "y")
        assert user.app.clipboard == "word " * 2000
        assert len(user.last_notice) < 250
