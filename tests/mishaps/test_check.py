"""`check` names the cause of damage, and never claims more than a format lets it know."""

import json
import shutil

import pytest

import ckptscope
from ckptscope.cli.main import main
from tests.support import copy_of, expected

CASE = "catsdogs-run"
NEWEST, OLDER = "model.ckpt-5999", "model.ckpt-4000"
DATA = ".data-00000-of-00001"
PAGE = b"<!DOCTYPE html><html><head><title>Quota exceeded</title></head><body></body></html>"


def check(capsys, path, status):
    assert main(["check", str(path), "--json"]) == status
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert main(["check", str(path)]) == status
    return " ".join(capsys.readouterr().out.replace(str(path), "").split()), findings


def named(findings):
    return {each["tensor"] for each in findings} - {None}


def spans(path):
    with ckptscope.open(path) as model:
        return {name: getattr(tensor.storage, "span", None) for name, tensor in model.tensors.items()}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.fixture
def run(tmp_path):
    return copy_of(CASE, tmp_path)


def test_a_zero_filled_tail_names_the_byte_and_every_tensor(run, capsys):
    where, shard = spans(run / NEWEST), run / (NEWEST + DATA)
    data = shard.read_bytes()
    kept = data[: len(data) // 2].rstrip(b"\0")
    shard.write_bytes(kept.ljust(len(data), b"\0"))
    said, findings = check(capsys, run / NEWEST, 1)
    lost = {name for name, span in where.items() if any(data[max(span.offset, len(kept)) : sum(span[1:])])}
    assert named(findings) == lost
    assert said.count(f"zeros from byte {len(kept):,}") == 1 and "unfinished download" in said
    assert all(name in said for name in lost)


def test_one_flipped_bit_names_its_tensor_alone(run, capsys):
    shard = run / (NEWEST + DATA)
    shard.write_bytes(flipped(shard.read_bytes(), spans(run / NEWEST)["conv2/weights"].offset + 9))
    said, findings = check(capsys, run / NEWEST, 1)
    assert [(each["kind"], each["tensor"]) for each in findings] == [("checksum", "conv2/weights")]
    assert f"1 of {len(expected(CASE)['tensors'])} tensors fails its checksum" in said


def test_data_of_another_step_names_the_index_that_fits(run, capsys):
    shutil.copy(run / (OLDER + DATA), run / (NEWEST + DATA))
    said, findings = check(capsys, run / NEWEST, 1)
    assert f"is from another save: it fits {OLDER}.index" in said
    assert findings[0]["kind"] == "mixed-saves" and "conv1/weights" in named(findings)


def test_with_no_sibling_another_save_is_still_suspected(run, capsys):
    shutil.move(run / (OLDER + DATA), run / (NEWEST + DATA))
    (run / f"{OLDER}.index").unlink()
    assert "has the right size" in (said := check(capsys, run / NEWEST, 1)[0]) and "another save" in said


@pytest.mark.parametrize("nbytes", [0, 1 << 20], ids=["short", "long"])
def test_a_web_page_is_quoted_by_its_title(run, capsys, nbytes):
    (run / (NEWEST + DATA)).write_bytes(PAGE.ljust(nbytes))
    said, findings = check(capsys, run / NEWEST, 1)
    assert "is a web page titled 'Quota exceeded'" in said
    assert named(findings) == set(expected(CASE)["tensors"])


@pytest.mark.parametrize("suffixes", [[DATA], [DATA, ".meta"]], ids=["data", "data-and-graph"])
def test_a_text_mode_transfer_is_named(run, capsys, suffixes):
    added = (run / (NEWEST + DATA)).read_bytes().count(b"\n")
    for file in (run / (NEWEST + suffix) for suffix in suffixes):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    said, _ = check(capsys, run / NEWEST, 1)
    assert f"is {added:,} bytes too long" in said and "text-mode transfer" in said


@pytest.mark.parametrize(
    ("case", "file", "is_swapped"),
    [
        ("onnx-external-data", "model.onnx.data", False),
        ("onnx-external-data", "model.onnx.data", True),
        ("onnx-resnet-tiny", "model.onnx", False),
        ("safetensors-sharded", "model-00001-of-00003.safetensors", False),
    ],
)
def test_undetectable_damage_is_never_called_verified(tmp_path, capsys, case, file, is_swapped):
    folder = copy_of(case, tmp_path)
    path, data = folder / expected(case)["open"], (folder / file).read_bytes()
    held = [span for span in spans(path).values() if span and span.source.path.endswith(file)]
    span = max((span for span in held if span.source.size == len(data)), key=lambda span: span.nbytes)
    start, stop = span.offset, span.offset + span.nbytes
    swapped = data[:start] + data[start + 4 : stop] + data[start : start + 4] + data[stop:]
    (folder / file).write_bytes(swapped if is_swapped else flipped(data, start))
    said, findings = check(capsys, path, 0)
    assert "no checksum" in said and "verified" not in said.lower() and not findings
