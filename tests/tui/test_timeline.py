from tests.support import expected
from tests.tui.driving import browsing

TRUTH = expected("diverged-run")["truth"]


async def test_the_overview_says_when_the_run_went_wrong_and_plots_the_scalars(snapshot):
    async with browsing("diverged-run/model.ckpt-100") as user:
        await user.press("6")
        assert f"NaN first appears at step {TRUTH['first_nan_step']}" in user.screen
        await user.press("j", "j")
        assert user.screen == snapshot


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
