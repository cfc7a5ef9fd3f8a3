import shutil

from tests.support import expected
from tests.tui.driving import browsing

TRUTH = expected("diverged-run")["truth"]


async def test_the_overview_says_when_the_run_went_wrong_and_plots_the_scalars(snapshot):
    async with browsing("diverged-run/model.ckpt-100") as user:
        await user.press("6")
        assert f"NaN first appears at step {TRUTH['first_nan_step']}" in user.screen
        await user.press("j", "j")
        assert await user.steady_screen() == snapshot


async def test_the_selected_tensor_is_followed_across_the_steps():
    async with browsing("diverged-run", (120, 36)) as user:
        await user.find(TRUTH["exploding_tensor"])
        await user.press("6")
        assert user.name == TRUTH["exploding_tensor"]
        rows = [line.split("││")[1].split() for line in user.screen.splitlines() if "││" in line]
        for step, largest in TRUTH["exploding_tensor_max_abs"]:
            assert any(row[0] == str(step) and row[2] == f"{largest:.4g}" for row in rows if row[2:])


async def test_brackets_move_between_checkpoints_and_keep_the_selection():
    async with browsing("catsdogs-run") as user:
        await user.find("conv2/w")
        await user.press("enter", "l", ".", "]")
        assert user.last_notice == "This is the run's last checkpoint."
        before = user.view.canvas.tensor.numpy()
        await user.type("[[")
        assert user.app.workspace.model.step == 2000
        assert user.view.canvas.position == (0, 1, 0, 1)
        assert (user.view.canvas.tensor.numpy() != before).all()
        await user.press("6", "]")
        assert (user.app.workspace.model.step, user.name) == (4000, "conv2/weights")
        assert "▸ 4000" in user.screen
        await user.press("1")
        assert user.name == "conv2/weights"


async def test_a_part_of_a_tensor_is_kept_across_checkpoints():
    async with browsing("diverged-run/model.ckpt-100") as user:
        await user.find("fc2/kernel")
        await user.press("enter", "/")
        await user.answer("2:5, ::2")
        await user.press("j", "]")
        part = user.app.workspace.model.tensors["fc2/kernel"].numpy()[2:5, ::2]
        assert (user.view.canvas.tensor.numpy() == part).all()
        assert f"[1, 0] = {part[1, 0]!s}" in user.screen


async def test_the_run_can_be_followed_after_the_open_checkpoint_is_deleted(tmp_path):
    run = shutil.copytree("diverged-run", tmp_path / "run")
    async with browsing(run / "model.ckpt-50") as user:
        for file in run.glob("model.ckpt-50.*"):
            file.unlink()
        await user.press("]")
        assert user.app.workspace.model.step == 100


async def test_opening_again_reads_the_history_again(tmp_path):
    run = shutil.copytree("diverged-run", tmp_path / "run")
    async with browsing(run / "model.ckpt-50") as user:
        await user.press("6")
        before = user.view.whole
        await user.press("]")
        assert user.view.whole is before
        await user.press("R")
        assert user.view.whole is not None
        assert user.view.whole is not before
