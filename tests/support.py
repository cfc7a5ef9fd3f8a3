"""What tests of every layer share: the fixtures, and the answers that their frameworks gave."""

import hashlib
import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from ckptscope.cli.main import main

FIXTURES = Path(__file__).parent.parent / "fixtures"
IS_ONNX_OLD = tuple(map(int, version("onnx").split(".")[:2])) < (1, 24)
"""ckptscope works beside an older onnx, but some answers of that onnx cannot serve as the reference."""


def needs_recent_onnx(reason):
    """Skip the test, if it is run at the lowest versions."""
    if IS_ONNX_OLD:
        pytest.skip(f"this onnx {reason}")


def expected(case):
    return json.loads((FIXTURES / case / "expected.json").read_text(encoding="utf-8"))


def path_of(case):
    """What a user would type to open the case."""
    return str(FIXTURES / case / expected(case)["open"])


def cases_with(key):
    return sorted(f.parent.name for f in FIXTURES.glob("*/expected.json") if key in expected(f.parent.name))


def copy_of(case, folder):
    """A copy of the case that a test may damage."""
    return Path(shutil.copytree(FIXTURES / case, Path(folder) / case))


def sha256(values):
    """The hash by which `expected.json` gives a tensor's values."""
    if values.dtype.kind == "O":
        return hashlib.sha256(b"".join(len(v).to_bytes(8, "little") + v for v in values.flat)).hexdigest()
    return hashlib.sha256(values.tobytes(order="C")).hexdigest()


def assert_true_values(model, case):
    """The model has the case's tensors, with the values that its framework gave."""
    want = {name: each["sha256"] for name, each in expected(case)["tensors"].items() if "sha256" in each}
    assert want
    assert {name: sha256(model.tensors[name].numpy()) for name in want} == want


def edit_json(file, change):
    values = json.loads(file.read_bytes())
    change(values)
    file.write_text(json.dumps(values))


def run_json(capsys, *words):
    """What a command prints with --json."""
    capsys.readouterr()
    main([*map(str, words), "--json"])
    return json.loads(capsys.readouterr().out)
