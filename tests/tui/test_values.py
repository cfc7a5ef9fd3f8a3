import numpy as np
import pytest

from ckptscope.model.storage.raw import RawStorage
from tests.support import expected
from tests.tui.driving import browsing, saved

COUNTING = np.arange(2 * 3 * 40 * 50, dtype=np.int32).reshape(2, 3, 40, 50)


async def open_values(user):
    await user.press("j", "enter")
    return user.view.canvas


async def test_the_grid_shows_the_last_two_axes(tmp_path, monkeypatch, snapshot):
    saved(tmp_path, t=COUNTING)
    monkeypatch.chdir(tmp_path)
    async with browsing(".") as user:
        await open_values(user)
        await user.press("j", "l", "l", ".")
        assert f"[0, 1, 1, 2] = {COUNTING[0, 1, 1, 2]} " in user.screen
        assert await user.steady_screen() == snapshot


async def test_axes_are_chosen_and_the_others_stepped_through(tmp_path):
    async with browsing(saved(tmp_path, t=COUNTING)) as user:
        canvas = await open_values(user)
        await user.press("G", "$", "o", ".", "a")
        await user.answer("3, 3")
        assert "is not two different axes" in user.screen
        await user.press("ctrl+u")
        await user.answer("-1 1")
        assert (canvas.axes, canvas.position) == ((3, 1), (1, 0, 39, 49))
        assert ["49", *map(str, COUNTING[1, :, 39, 49])] == user.screen.splitlines()[-4].strip("│").split()
        await user.press("T")
        assert canvas.axes == (1, 3)


async def test_an_index_goes_to_a_value_or_shows_a_part(tmp_path):
    async with browsing(saved(tmp_path, t=COUNTING)) as user:
        canvas = await open_values(user)
        await user.press("/")
        await user.answer("[1, -1, 20, 30]")
        assert f"[1, 2, 20, 30] = {COUNTING[1, 2, 20, 30]} " in user.screen
        await user.press("/")
        await user.answer("9")
        assert "out of bounds" in user.screen
        await user.press("backspace")
        await user.answer("1, :, 5, ::10")
        np.testing.assert_array_equal(canvas.tensor.numpy(), COUNTING[1, :, 5, ::10])
        await user.press("escape")
        assert canvas.tensor.shape == COUNTING.shape


async def test_jumps_go_to_the_minimum_the_maximum_and_the_first_nan(tmp_path):
    values = np.zeros((4, 300, 20), np.float32)
    values[3, 250, 7], values[1, 2, 19], values[2, 100, 3], values[3, 0, 0] = -5, 8, np.nan, np.nan
    async with browsing(saved(tmp_path, t=values)) as user:
        await open_values(user)
        for key, found in (
            ("-", "[3, 250, 7] = -5.0"),
            ("+", "[1, 2, 19] = 8.0"),
            ("n", "[2, 100, 3] = nan"),
        ):
            await user.press(key)
            assert found in user.screen


async def test_the_grid_reads_only_what_is_near_the_screen(tmp_path, monkeypatch):
    monkeypatch.setattr("ckptscope.tui.views.variables._AUTO_CHECK_MAX_NBYTES", 0)
    async with browsing(saved(tmp_path, t=np.ones((50_000, 40), np.int8))) as user:
        await user.press("j")
        counts, read = [], RawStorage.read
        monkeypatch.setattr(
            RawStorage, "read", lambda s, a, b, *rest: counts.append(b - a) or read(s, a, b, *rest)
        )
        await user.press("enter", "G")
        assert "[49999, 0] = 1" in user.screen
        assert sum(counts) < 10_000


async def test_a_vector_is_folded_into_rows(tmp_path):
    async with browsing(saved(tmp_path, t=np.arange(12, dtype=np.float32))) as user:
        await open_values(user)
        await user.press("$", "j", "j")
        assert "[11] = 11.0" in user.screen
        assert ["10", "10", "11"] in [line.strip("│").split() for line in user.screen.splitlines()]


async def test_the_heatmap_keeps_an_outlier_and_a_nan_and_needs_no_colour(tmp_path, monkeypatch, snapshot):
    values = np.outer(np.linspace(0, 1, 320), np.ones(304)).astype(np.float32)
    values[11, 201], values[301, 33] = -1.25, np.nan
    saved(tmp_path, t=values)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_COLOR", "1")
    async with browsing(".") as user:
        await open_values(user)
        await user.press("m")
        assert "█ 1.25  ! NaN or Inf" in user.screen
        assert await user.steady_screen() == snapshot


async def test_the_heatmap_gives_the_two_signs_two_hues(tmp_path):
    async with browsing(saved(tmp_path, t=np.array([[0, -1, 1]], np.float32))) as user:
        await open_values(user)
        await user.press("m")
        negative, positive = (user.app.screen.get_style_at(x, 5).bgcolor.triplet for x in (10, 16))
        assert negative.blue > negative.red
        assert positive.red > positive.blue


async def test_kernels_are_shown_as_images(monkeypatch, snapshot):
    monkeypatch.setenv("NO_COLOR", "1")
    async with browsing("catsdogs-run") as user:
        await user.find("conv2/w")
        await user.press("enter", "m", "m", "l", ".")
        assert (user.view.canvas.mode, user.view.canvas.position) == ("tiles", (0, 0, 1, 1))
        assert await user.steady_screen() == snapshot


@pytest.mark.parametrize("case", ["dtypes", "onnx-dtypes"])
async def test_every_type_can_be_shown(case):
    async with browsing(case) as user:
        await user.press("2")
        assert "No tensor is selected." in user.screen
        for name in expected(case)["tensors"]:
            user.view.reveal(user.app.workspace.model.tensors[name])
            await user.wait_until_idle()
            assert "] = " in user.screen or "has no values" in user.screen, name
