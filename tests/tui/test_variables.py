import math
import os
import threading

import numpy as np
from safetensors.numpy import save, save_file

from ckptscope.tui.workspace import Workspace
from tests.support import expected
from tests.tui.driving import browsing, saved


def names(user):
    return [item.name for item, _, _ in user.view.pane.list.rows]


def flaws(user):
    return {name: flaw.word for name, flaw in user.view.readings.flaws.items()}


async def test_it_opens_on_the_tree_and_a_summary(snapshot):
    async with browsing("catsdogs-run") as user:
        assert user.view.pane.list.item.totals.tensors == len(expected("catsdogs-run")["tensors"])
        assert names(user)[:4] == ["", "conv1/", "conv1/biases", "conv1/weights"]
        assert await user.steady_screen() == snapshot


async def test_a_tensor_shows_its_statistics_collections_and_users(snapshot):
    async with browsing("catsdogs-run", (120, 50)) as user:
        await user.press("j", "down", "j")
        assert user.name == "conv1/weights"
        assert "→ trainable_variables" in user.screen
        assert "→ conv1/Conv2D" in user.screen
        assert await user.steady_screen() == snapshot


async def test_statistics_are_those_of_the_values(tmp_path):
    async with browsing(saved(tmp_path, ramp=np.arange(101, dtype=np.float32)), (160, 40)) as user:
        await user.press("j")
        assert "mean     50 " in user.screen
        assert f"std      {math.sqrt((101**2 - 1) / 12):.6g}" in user.screen


async def test_optimizer_state_is_folded_under_its_variable():
    async with browsing("catsdogs-run") as user:
        await user.press("j", "j")
        assert "conv1/biases/Adam" not in names(user)
        await user.press("l", "l")
        assert user.name == "conv1/biases/Adam"
        await user.press("h", "h", "h", "enter")
        assert user.name == "conv1/"
        assert "conv1/biases" not in names(user)


async def test_sorting_by_size_keeps_the_selection():
    async with browsing("catsdogs-run") as user:
        await user.press("j", "j", "s")
        assert names(user)[1:3] == ["local3/", "local3/weights"]
        assert user.name == "conv1/biases"


async def test_the_filter_narrows_as_keys_arrive_and_escape_clears_it():
    async with browsing("catsdogs-run") as user:
        await user.type("/2/WEI")
        assert names(user) == ["", "conv2/weights"]
        await user.type("q")
        assert "Nothing matches." in user.screen
        await user.press("backspace", "escape")
        assert (user.name, len(names(user))) == ("conv2/weights", 17)


async def test_non_finite_tensors_are_marked_and_n_goes_to_them():
    async with browsing("diverged-run/model.ckpt-300") as user:
        assert flaws(user) == {"fc2/kernel": "NaN"}
        assert "fc2/ !" in user.screen
        await user.press("n")
        assert user.name == "fc2/kernel"


async def test_a_large_model_is_checked_only_when_asked(monkeypatch):
    monkeypatch.setattr("ckptscope.tui.views.variables._AUTO_CHECK_MAX_NBYTES", 100)
    async with browsing("diverged-run/model.ckpt-300") as user:
        assert not flaws(user)
        assert "c checks every value" in user.screen
        await user.press("c")
        assert list(flaws(user)) == ["fc2/kernel"]


async def test_a_damaged_tensor_gives_a_message_in_place(snapshot):
    async with browsing("cut-shard") as user:
        assert flaws(user) == {"c": "damaged", "d": "damaged"}
        await user.press("n")
        assert await user.steady_screen() == snapshot
        await user.press("enter")
        assert "error:" in user.screen
        assert user.view.canvas.tensor is None


async def test_a_file_that_changes_is_reported_and_can_be_opened_again(tmp_path):
    path = saved(tmp_path, w=np.array(1, np.float32))
    async with browsing(path, (160, 24)) as user:
        path.write_bytes(save({"w": np.array(2.5, np.float32)}))
        os.utime(path, (1, 1))
        await user.press("j")
        assert "Press R to open it again." in user.screen
        await user.press("R")
        assert user.name == "w"
        assert " 2.5 " in user.screen


async def test_names_are_shown_as_text(tmp_path):
    save_file({"a[bold]\x1b[31m:b:[/b]": np.ones((2, 2), np.float32)}, tmp_path / "m.safetensors")
    async with browsing(tmp_path / "m.safetensors", (140, 24)) as user:
        for keys in (["j"], ["y", "enter"], ["w"]):
            await user.press(*keys)
            assert "a[bold]\\x1b[31m:b:[/b]" in user.screen
            assert "\x1b" not in user.screen


async def test_the_cursor_moves_on_while_a_tensor_is_read_and_the_read_is_cancelled(monkeypatch):
    reading, release, tasks = threading.Event(), threading.Event(), []
    stats = Workspace.stats

    def slow(workspace, tensor, task):
        if tensor.name == "conv1/biases":
            tasks.append(task)
            reading.set()
            release.wait(60)
        return stats(workspace, tensor, task)

    monkeypatch.setattr(Workspace, "stats", slow)
    async with browsing("catsdogs-run") as user:
        user.send("j", "j")
        while not reading.is_set():
            await user.pilot.pause(0.01)
        await user.press("j")
        release.set()
        assert tasks[0].is_cancelled
        assert "[3, 3, 3, 8]" in user.screen


async def test_only_the_visible_rows_are_drawn(tmp_path):
    path = saved(tmp_path, **{f"w{n}": np.zeros(1, np.int8) for n in range(6000)})
    async with browsing(path) as user:
        drawn, draw = set(), user.view.draw
        user.view.draw = lambda item, *rest: drawn.add(item.name) or draw(item, *rest)
        await user.press("G")
        assert user.name == "w5999"
        assert "w5999" in drawn
        assert len(drawn) < 50


async def test_the_mouse_selects_folds_and_opens():
    async with browsing("catsdogs-run") as user:
        await user.pilot.click(offset=(3, 5))
        await user.wait_until_idle()
        assert names(user)[1:3] == ["conv1/", "conv2/"]
        await user.pilot.click(offset=(10, 8), times=2)
        await user.wait_until_idle()
        assert user.view.shown.name == "conv2/weights"
