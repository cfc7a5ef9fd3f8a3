import json
import math
import os
import shutil
import struct

import numpy as np
import pytest

import ckptscope
from ckptscope.analysis.timeline import Watcher, timeline_of
from ckptscope.cli.main import main
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.sources.checksum import Crc
from tests.support import FIXTURES, cases_with, copy_of, expected

DATA = ".data-00000-of-00001"
FROZEN = FIXTURES / "frozen-layer-run"


def records(*scalars):
    def framed(data):
        crc = Crc.CASTAGNOLI.of(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    events = (
        message_class("Event")(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
        for tag, step, value in scalars
    )
    return b"".join(framed(struct.pack("<Q", e.ByteSize())) + framed(e.SerializeToString()) for e in events)


def log(folder, seconds, data):
    folder.mkdir(exist_ok=True)
    with open(folder / f"events.out.tfevents.{seconds}.host", "ab") as file:
        file.write(data)


def save(folder, step, source=None):
    for suffix in (DATA, ".index"):
        shutil.copy(
            FROZEN / f"model.ckpt-{step if source is None else source}{suffix}", folder / f"m-{step}{suffix}"
        )


def delete(folder, step):
    for file in folder.glob(f"m-{step}.*"):
        file.unlink()


def values_at(step, name="fc1/kernel"):
    return ckptscope.open(FROZEN / f"model.ckpt-{step}").tensors[name].numpy().astype(np.float64)


@pytest.mark.parametrize("case", cases_with("scalars"))
def test_steps_and_scalars_are_the_frameworks(case, capsys):
    assert main(["timeline", str(FIXTURES / case), "--json"]) == 0
    result, want = json.loads(capsys.readouterr().out), expected(case)
    assert result["steps"] == want["steps"] and set(result["scalars"]) == set(want["scalars"])
    for tag, points in want["scalars"].items():
        np.testing.assert_array_equal(np.array(result["scalars"][tag], float), np.array(points, float))


def test_a_divergence_is_traced_to_its_first_tensor(capsys):
    truth, found = expected("diverged-run")["truth"], timeline_of(FIXTURES / "diverged-run")
    first = found.first_non_finite
    assert (first.step, list(first.names)) == (truth["first_nan_step"], truth["first_nan_tensors"])
    assert first.last_finite_step == truth["last_finite_step"]
    assert [each.tensor for each in found.blow_ups] == [truth["exploding_tensor"]] and not found.unchanged
    points = found.tensors[truth["exploding_tensor"]].points
    assert [[point.step, point.max_abs] for point in points[:6]] == truth["exploding_tensor_max_abs"]
    assert math.isnan(points[6].change)
    assert main(["timeline", str(FIXTURES / "diverged-run")]) == 0
    assert capsys.readouterr().out.startswith("NaN first appears at step 300, in fc2/kernel.")


def test_a_frozen_layer_is_found(capsys):
    found = timeline_of(FROZEN)
    assert found.unchanged == expected("frozen-layer-run")["truth"]["unchanged_tensors"]
    assert found.first_non_finite is None and not found.blow_ups
    assert main(["timeline", str(FROZEN)]) == 0
    assert "never changed from step 0 to 100: fc2/bias, fc2/kernel" in capsys.readouterr().out


def test_norm_and_change_are_numpys():
    found = timeline_of(FROZEN, match=["fc1/kernel"])
    first, second, *_ = found.tensors["fc1/kernel"].points
    assert first.change is None and not any(name.startswith("fc2") for name in found.tensors)
    assert second.l2 == pytest.approx(np.linalg.norm(values_at(25)), rel=1e-12)
    assert second.change == pytest.approx(np.linalg.norm(values_at(25) - values_at(0)), rel=1e-12)


def test_the_later_record_of_a_resumed_run_wins(tmp_path):
    log(tmp_path, 999, records(("loss", 1, 1.0), ("loss", 2, 2.0)))
    log(tmp_path, 1000, records(("loss", 2, 5.0), ("loss", 3, 6.0), ("loss", 3, 7.0)))
    assert timeline_of(tmp_path).scalars == {"loss": [(1, 1.0), (2, 5.0), (3, 7.0)]}


def test_a_tag_in_several_folders_is_named_by_each(tmp_path):
    log(tmp_path / "train", 1, records(("loss", 1, 1.0), ("rate", 1, 2.0)))
    log(tmp_path / "eval", 1, records(("loss", 1, 3.0)))
    assert timeline_of(tmp_path).scalars == {
        "train/loss": [(1, 1.0)],
        "rate": [(1, 2.0)],
        "eval/loss": [(1, 3.0)],
    }


def test_a_record_that_is_cut_anywhere_is_read_once_it_is_whole(tmp_path):
    data = records(("loss", 1, 1.0))
    with Watcher(tmp_path) as watcher:
        for at in range(len(data)):
            assert not watcher.refresh().scalars
            log(tmp_path, 1, data[at : at + 1])
        found = watcher.refresh()
    assert found.scalars == {"loss": [(1, 1.0)]} and not found.problems


def test_a_damaged_record_is_left_out_and_told(tmp_path):
    data = bytearray(records(("loss", 1, 1.0), ("loss", 2, 2.0)))
    data[len(data) // 2 - 6] ^= 1
    log(tmp_path, 1, data)
    found = timeline_of(tmp_path)
    assert found.scalars == {"loss": [(2, 2.0)]} and "damaged" in found.problems[0].message


def test_a_damaged_tensor_costs_only_its_own_point(tmp_path):
    run = copy_of("frozen-layer-run", tmp_path)
    shard = run / f"model.ckpt-50{DATA}"
    shard.write_bytes(b"\1\2" + shard.read_bytes()[2:])
    found = timeline_of(run)
    changes = {point.step: point.change is not None for point in found.tensors["fc1/bias"].points}
    assert changes == {0: False, 25: True, 75: False, 100: True}
    assert found.problems[0].tensors == ("fc1/bias",) and len(found.tensors["fc1/kernel"].points) == 5


def test_a_live_run_may_be_half_written_rotated_and_saved_again(tmp_path):
    with Watcher(tmp_path) as watcher:
        assert watcher.refresh().steps == []
        save(tmp_path, 0)
        save(tmp_path, 25)
        os.truncate(tmp_path / f"m-25{DATA}", 100)
        found = watcher.refresh()
        assert found.steps == [0] and "m-25" in found.problems[0].message
        save(tmp_path, 25)
        delete(tmp_path, 0)
        found = watcher.refresh()
        assert found.steps == [0, 25] and not found.problems
        change = found.tensors["fc1/kernel"].points[1].change
        assert change == pytest.approx(np.linalg.norm(values_at(25) - values_at(0)))
        assert watcher.refresh() == found
        save(tmp_path, 50)
        watcher.refresh()
        delete(tmp_path, 25)
        save(tmp_path, 25, source=100)
        points = watcher.refresh().tensors["fc1/kernel"].points
    assert points[1].l2 == pytest.approx(np.linalg.norm(values_at(100)))
    assert points[2].change == pytest.approx(np.linalg.norm(values_at(50) - values_at(100)))


def test_the_longest_series_is_the_run_unless_another_is_named(tmp_path):
    for step in (0, 25):
        save(tmp_path, step)
    for suffix in (DATA, ".index"):
        shutil.copy(FROZEN / f"model.ckpt-50{suffix}", tmp_path / f"best-50{suffix}")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "best-50"')
    found = timeline_of(tmp_path)
    assert found.steps == [0, 25] and "best-50" in found.problems[0].message
    assert timeline_of(tmp_path / "best-50").steps == [50]


def test_watch_prints_when_something_is_new(tmp_path, capsys, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    moves = iter([lambda: None, lambda: save(tmp_path, 25), interrupt])
    monkeypatch.setattr("ckptscope.cli.timeline.time.sleep", lambda _: next(moves)())
    save(tmp_path, 0)
    assert main(["timeline", str(tmp_path), "--watch", "--json"]) == 130
    assert [json.loads(line)["steps"] for line in capsys.readouterr().out.splitlines()] == [[0], [0, 25]]


def test_many_checkpoints_need_few_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    for step in range(80):
        save(tmp_path, step, source=0)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 40, limits[1]))
    try:
        assert timeline_of(tmp_path).steps == list(range(80))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_folder_with_no_run_is_an_error(tmp_path, capsys):
    assert main(["timeline", str(tmp_path)]) == 2
    assert "no numbered checkpoints and no logged scalars" in capsys.readouterr().err
