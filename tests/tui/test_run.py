import asyncio
import threading

import numpy as np

from ckptscope.analysis.run.execute import run_model
from tests.support import FIXTURES, expected
from tests.tui.driving import browsing


def recorded(case, name, folder):
    """An array of the framework's own run, and a file that holds it."""
    with np.load(FIXTURES / case / "runs.npz") as arrays:
        np.save(folder / "feed.npy", arrays[name])
        return arrays[name], str(folder / "feed.npy")


async def test_a_node_is_run_on_a_file_and_its_result_opens_in_values(tmp_path):
    wanted, _ = recorded("alexnet", "out_conv1_Relu", tmp_path)
    _, feed = recorded("alexnet", "in_input", tmp_path)
    async with browsing("alexnet") as user:
        await user.press("4", "m")
        await user.find("conv1/Relu")
        await user.press("r")
        assert "input:0" in user.screen
        assert "keep_prob" not in user.screen
        await user.answer(feed)
        assert f"count    {wanted.size:,}" in user.screen
        await user.press("enter")
        np.testing.assert_allclose(user.view.canvas.tensor.numpy(), wanted, rtol=1e-4, atol=1e-4)
        assert "run alexnet/model-330000 --fetch conv1/Relu:0 --feed" in user.view.selected().command


async def test_feeds_that_are_left_empty_are_random(snapshot):
    async with browsing("alexnet") as user:
        await user.press("5")
        await user.wait_for("Enter computes it")
        await user.press("enter")
        await user.wait_for("Feeds for")
        assert await user.steady_screen() == snapshot
        await user.press("tab")
        await user.answer("1")
        attempt = user.view.list.current
        assert attempt.feeds.typed == {"keep_prob:0": "1"}
        assert [each.name for each in attempt.report.random_inputs] == ["input:0"]


async def test_a_run_that_needs_no_feed_asks_for_none(snapshot):
    async with browsing("add-graph") as user:
        await user.press("5", "r")
        assert user.view.selected().tensor.numpy() == 3 + 4
        assert await user.steady_screen() == snapshot


async def test_a_bad_feed_and_a_failed_run_give_messages_in_place():
    async with browsing("onnx-nan") as user:
        await user.press("5", "enter")
        await user.answer("[1, 2")
        assert "is not a number" in user.screen
        await user.answer("]")
        assert user.view.list.current.error is not None
        assert "error:" in user.screen


async def test_n_goes_to_the_node_that_makes_the_first_nan(tmp_path):
    _, feed = recorded("onnx-nan", "in9", tmp_path)
    culprit = expected("onnx-nan")["truth"]["first_nan"]["node"]
    async with browsing("onnx-nan", (120, 40)) as user:
        await user.press("5", "n")
        await user.answer(feed)
        assert (user.view, user.name) == (user.app.views["nodes"], culprit)
        await user.press("escape")
        assert f"The first NaN is made by {culprit}" in user.screen
        assert "…" not in user.screen


async def test_escape_stops_a_run(monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def endless(model, request, on_progress):
        began.set()
        try:
            while True:
                run_model(model, request, on_progress)
        finally:
            ended.set()

    monkeypatch.setattr("ckptscope.tui.views.run.run_model", endless)
    async with browsing("add-graph") as user:
        await user.press("5")
        user.send("r")
        assert await asyncio.to_thread(began.wait, 60)
        await user.press("escape")
        assert await asyncio.to_thread(ended.wait, 60)
        assert "The run was stopped." in user.screen


async def test_a_result_is_called_computed_and_goes_with_the_model_it_came_from():
    async with browsing("add-graph") as user:
        await user.press("5", "enter", "enter")
        assert "computed: " in user.screen
        await user.press("R")
        assert "No tensor is selected." in user.screen
        assert user.view.canvas.tensor is None
