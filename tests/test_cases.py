"""Commands on models whose frameworks gave the right verdict or answer."""

import json
import re

import numpy as np
import pytest

from ckptscope.cli.main import main
from tests.support import FIXTURES, copy_of, expected, run_json

CASES = sorted(
    f"{kind}/{each.name}"
    for kind in ("verdicts", "inputs", "conversions", "faults")
    for each in (FIXTURES / kind).iterdir()
)


def near(got, want, rtol=1e-3, atol=0.0):
    return np.shape(got) == np.shape(want) and np.allclose(np.asarray(got, float), want, rtol, atol)


@pytest.mark.parametrize("case", CASES)
def test_each_command_gives_its_verdict(case, tmp_path, monkeypatch, capsys):
    for number, command in enumerate(expected(case)["commands"]):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(copy_of(case, tmp_path / str(number)))
        for words in command.get("before", ()):
            assert main(words) == 0
        capsys.readouterr()
        assert main(command["args"]) in command["exit"], command["args"]
        said = " ".join("".join(capsys.readouterr()).split())
        assert re.search(command.get("says", ""), said, re.IGNORECASE)
        assert not re.search(command.get("never", "^$x"), said, re.IGNORECASE)
        if "holds" in command:
            names = {
                "r": run_json(capsys, *command["args"], *["--force"] * ("-o" in command["args"])),
                "truth": expected(case).get("truth"),
                "np": np,
            }
            for claim in command["holds"]:
                assert eval(claim, {**names, "near": near, "load": np.load}), (command["args"], claim)


def write_lightning_run(folder, losses):
    """A checkpoint every 20 steps, and the CSV logger's file, whose rows leave other columns empty."""
    from safetensors.numpy import save_file

    (folder / "checkpoints").mkdir()
    for step in range(20, len(losses) + 1, 20):
        weights = {"w": np.full((4, 4), 1 + step / 1000, np.float32)}
        save_file(weights, folder / "checkpoints" / f"epoch=0-step={step}.safetensors")
    rows = [f"0,{step},{loss}," for step, loss in enumerate(losses)]
    (folder / "metrics.csv").write_text("\n".join(["epoch,step,train_loss,val_loss", *rows, "0,99,,0.5"]))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize("leap", [1, 22])
def test_a_leap_of_the_loss_is_found_at_any_scale_and_noise_is_not(scale, leap, tmp_path, capsys):
    losses = scale * np.random.default_rng(0).lognormal(1, 0.15, 100)
    losses[70:] *= leap
    write_lightning_run(tmp_path, losses)
    report = run_json(capsys, "timeline", tmp_path)
    assert [each["step"] for each in report["spikes"]] == [70] * (leap > 1), json.dumps(report["spikes"])
    assert report["last_good"] == (60 if leap > 1 else None)
