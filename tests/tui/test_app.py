import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest

from ckptscope.cli.main import main
from ckptscope.errors import NotFoundError
from ckptscope.readers import open_model
from ckptscope.tui.app import Browser
from ckptscope.tui.chooser import Chooser
from ckptscope.tui.workspace import Workspace
from tests.support import expected, sha256
from tests.tui.driving import User, browsing


async def test_a_view_with_nothing_to_show_says_why():
    reasons = [
        "No tensor is selected",
        "no collections",
        "no graph",
        "no graph",
        "not part of a training",
    ]
    async with browsing("safetensors") as user:
        for key, reason in zip("234567", [*reasons, "nothing to compare"], strict=True):
            await user.press(key)
            await user.type("/n")
            assert reason in user.screen


async def test_help_lists_the_keys_and_q_quits(snapshot):
    async with browsing("alexnet") as user:
        await user.press("?")
        assert await user.steady_screen() == snapshot
        await user.press("escape")
        assert "Keys" not in user.screen
        await user.press("q")
        assert user.app.return_code == 0


async def test_the_palette_has_the_views_commands():
    async with browsing("alexnet") as user:
        await user.press("ctrl+p")
        await user.type("by size")
        await user.wait_for("Sort by name, by size")
        await user.press("enter")
        await user.wait_for("Variables by size")


async def test_the_name_and_the_command_are_copied_and_the_command_works(capsys):
    async with browsing("alexnet") as user:
        await user.find("fc1/W")
        await user.press("y")
        assert user.app.clipboard == "fc1/W"
        await user.press("Y")
    assert user.app.clipboard == "ckptscope get-tensor alexnet/model-330000 fc1/W --stats"
    assert main(user.app.clipboard.split()[1:]) == 0


async def test_a_tensor_is_saved_and_a_file_replaced_only_when_confirmed(tmp_path):
    target = tmp_path / "w.npy"
    target.write_text("precious")
    async with browsing("alexnet") as user:
        await user.find("fc1/W")
        await user.press("w")
        await user.answer(str(target))
        assert target.read_text() == "precious"
        await user.press("enter")
        assert user.last_notice.startswith("Saved fc1/W")
    assert sha256(np.load(target)) == expected("alexnet")["tensors"]["fc1/W"]["sha256"]


async def test_t_switches_between_dark_and_light():
    async with browsing("alexnet") as user:
        for is_light in (False, True, False):
            assert (sum(user.app.screen.get_style_at(20, 10).bgcolor.triplet) > 600) == is_light
            await user.press("t")


async def test_tabs_and_keys_can_be_clicked():
    async with browsing("alexnet") as user:
        for row, label in ((-2, "Sort"), (1, "Graph")):
            await user.pilot.click(offset=(user.screen.splitlines()[row].index(label), row % 24))
            await user.wait_until_idle()
        assert (user.app.views["variables"].order, user.view) == ("size", user.app.views["graph"])


@pytest.mark.parametrize("error", [None, NotFoundError("gone")])
async def test_the_screen_is_painted_while_a_slow_model_opens(error):
    opening = Future()
    async with Browser(opening).run_test() as pilot:
        user = User(pilot)
        await user.press("2", "?", "r")
        assert "Opening the model" in user.screen
        opening.set_exception(error) if error else opening.set_result(Workspace(open_model("alexnet")))
        await user.wait_until_idle()
        assert user.app.return_value is error
        assert error or "conv1/" in user.screen


async def test_one_of_several_models_is_chosen():
    async with Chooser(["a.onnx", "b.onnx"]).run_test() as pilot:
        await User(pilot).press("j", "enter")
    assert pilot.app.return_value == "b.onnx"


@pytest.mark.parametrize("args", [["browse", "alexnet"], ["alexnet"], ["inspect", "-i", "alexnet"]])
def test_without_a_terminal_it_says_to_use_inspect(args, capsys):
    assert main(args) == 2
    assert "run: ckptscope inspect alexnet/model-330000" in capsys.readouterr().err


def test_the_first_view_needs_no_numpy():
    code = "import sys, ckptscope.cli.browse, ckptscope.tui.app, ckptscope.tui.views.variables;"
    subprocess.run([sys.executable, "-c", code + "sys.exit('numpy' in sys.modules)"], check=True)
