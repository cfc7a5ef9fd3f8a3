import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.readers.locating.training_run import TrainingRun
from tests.support import FIXTURES, expected


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["resnet50_10.pt", "resnet50_9.pt", "resnet50_best.pt"], [9, 10]),
        (["epoch=0-step=70.ckpt", "epoch=1-step=140.ckpt", "last.ckpt"], [70, 140]),
        (["weights.01-0.52.hdf5", "weights.02-0.4.hdf5"], [1, 2]),
        (["acc91_epoch2.h5", "acc85_epoch3.h5"], [2, 3]),
        (["checkpoint-500/model.safetensors", "checkpoint-500/optimizer.pt"], [500]),
        (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], []),
        (["vgg16.h5", "loss0.5.pt", "loss0.25.pt"], []),
    ],
)
def test_the_number_that_counts_saves_is_the_step(tmp_path, names, steps):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [each.step for each in TrainingRun(tmp_path).checkpoints()] == steps


def test_a_named_file_picks_its_series(tmp_path):
    for name in ("G_1.pt", "G_2.pt", "G_3.pt", "D_4.pt", "D_5.pt"):
        (tmp_path / name).touch()
    assert [each.name for each in TrainingRun(tmp_path / "D_4.pt").checkpoints()] == ["D_4.pt", "D_5.pt"]


@pytest.mark.parametrize("pattern", ["step-{}.safetensors", "checkpoint-{}/model.safetensors"])
def test_a_timeline_finds_the_first_nan(tmp_path, pattern):
    for step, value in {50: 1, 100: 2, 150: np.nan}.items():
        file = tmp_path / pattern.format(step)
        file.parent.mkdir(exist_ok=True)
        save_file({"w": np.full(4, value, "f4")}, file)
    assert ckptscope.timeline(tmp_path)["first_non_finite"]["step"] == 150


def test_a_run_in_an_archive_is_read_from_inside_it(tmp_path):
    (tmp_path / "saves").mkdir()
    for step in (1, 2):
        save_file({"w": np.ones(1)}, tmp_path / "saves" / f"step-{step}.safetensors")
    numbered = shutil.make_archive(tmp_path / "numbered", "zip", tmp_path / "saves")
    assert [each.step for each in TrainingRun(numbered).checkpoints()] == [1, 2]
    logged = TrainingRun(shutil.make_archive(tmp_path / "run", "gztar", FIXTURES, "diverged-run"))
    assert [each.step for each in logged.checkpoints()] == expected("diverged-run")["steps"]
    assert set(logged.logs.scalars()) == set(expected("diverged-run")["scalars"])
