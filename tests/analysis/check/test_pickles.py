"""No sample here is ever unpickled, and the worst that one would do is to print a word."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import ckptscope
from ckptscope.cli.main import main

SHELL = b"cos\nsystem\n(Vecho hello\ntR"
ARRAY = pickle.dumps({"w": np.ones((2, 3), np.float32)}, 2)
LEGACY = b"".join(pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {}))


def text(value):
    return b"\x8c" + bytes([len(value)]) + value.encode()


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members:
            archive.writestr(name, data)
    return buffer.getvalue()


def saved(code):
    """A checkpoint that runs `code` first, and drops its result."""
    return zipped(("m/data.pkl", ARRAY[:2] + code + b"0" + ARRAY[2:]), ("m/version", b"3"))


def checked(folder, data, name="model.pt"):
    (folder / name).write_bytes(data)
    return ckptscope.check(folder / name)


def unsafe(result):
    return [each["message"] for each in result["findings"] if each["kind"] == "unsafe-pickle"]


def in_bytes(data):
    return b"ctorch.storage\n_load_from_bytes\nB" + len(data).to_bytes(4, "little") + data + b"\x85R"


CALLS = {
    "dropped": (SHELL, "os.system('echo hello')"),
    "from the memo": (
        text("posix") + b"q\x70" + text("system") + b"q\x7100h\x70h\x71\x93(Vx\ntR",
        "system('x')",
    ),
    "as a class": (b"(Vecho\nisubprocess\nPopen\n", "subprocess.Popen('echo')"),
    "by Python 2's name": (b"c__builtin__\neval\n(V1\ntR", "builtins.eval('1')"),
    "through a module": (text("torch") + text("serialization.os.remove") + b"\x93(Vx\ntR", "os.remove('x')"),
    "by getattr": (b"cbuiltins\ngetattr\n(cpathlib\nPath\n(Vx\ntRVunlink\ntR)R", "pathlib.Path.unlink()"),
    "handed over": (b"cfunctools\npartial\n(cos\nsystem\nVx\ntR", "functools.partial(os.system, 'x')"),
    "computed": (b"cbuiltins\nstr\n(Vos\ntR" + text("getcwd") + b"\x93)R", "<computed>.getcwd()"),
    "after an odd number": (b"I0x20\n0" + SHELL, "os.system"),
    "in bytes": (in_bytes(SHELL + b"."), "os.system"),
    "in many bytes": (in_bytes(SHELL + b"." + bytes(1 << 17)), "os.system"),
}


@pytest.mark.parametrize("how", CALLS)
def test_a_call_is_shown_however_it_is_made(tmp_path, how):
    code, shown = CALLS[how]
    result = checked(tmp_path, saved(code))
    assert result["verdict"] == "fail" and any(shown in each for each in unsafe(result))


def objects(data):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "|O", "fortran_order": False, "shape": ()})
    return buffer.getvalue() + data


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "name, make",
    [
        ("bare.pt", lambda: SHELL + b"."),
        ("broken.bin", lambda: zipped(("m/data.pkl", SHELL + b"\xff"), ("m/version", b"3"))),
        ("cut.pt", lambda: saved(SHELL)[:-30]),
        (
            "twice.pt",
            lambda: zipped(("m/data.pkl", SHELL + b"."), ("m/data.pkl", ARRAY), ("m/version", b"3")),
        ),
        (
            "jit.pt",
            lambda: zipped(("m/data.pkl", ARRAY), ("m/constants.pkl", SHELL + b"."), ("m/version", b"3")),
        ),
        ("keys.pt", lambda: LEGACY + ARRAY + SHELL + b"0]."),
        ("second.pt", lambda: LEGACY + ARRAY + b"]." + LEGACY + SHELL + b"."),
        ("objects.npy", lambda: objects(SHELL + b".")),
        ("objects.npz", lambda: zipped(("a.npy", objects(SHELL + b".")))),
        ("packed.pkl.gz", lambda: gzip.compress(SHELL + b".")),
        ("nested.zip", lambda: zipped(("a/model.pt", saved(SHELL)))),
        ("__0_0.distcp", lambda: saved(b"N") + saved(SHELL)),
    ],
)
def test_a_call_is_found_in_any_container_that_opens_or_not(tmp_path, name, make):
    result = checked(tmp_path, make(), name)
    assert result["verdict"] == "fail" and "os.system" in result["imports"] and len(unsafe(result)) == 1


def test_every_pickle_of_a_folder_counts_but_not_those_beside_a_named_file(tmp_path):
    (tmp_path / "model.pt").write_bytes(saved(b"N"))
    (tmp_path / "training_args.bin").write_bytes(saved(SHELL))
    assert "training_args.bin" in unsafe(ckptscope.check(tmp_path))[0]
    assert ckptscope.check(tmp_path / "model.pt")["ok"]


def test_a_class_of_the_model_is_a_note_and_nothing_is_called_safe(tmp_path, capsys):
    result = checked(tmp_path, saved(b"cnets\nClassifier\n)\x81"))
    assert result["ok"] and result["unknown_imports"] == ["nets.Classifier"]
    assert {"nets.Classifier", "numpy.ndarray", "_codecs.encode"} <= {*result["imports"]}
    assert main(["check", str(tmp_path / "model.pt")]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "nets.Classifier is not known here, and could do anything" in said and "safe" not in said


@pytest.mark.parametrize("code", [b"cmailbox\nmbox\n(Vx\ntR", b"\x82\x07", b"cnets\nmake\n)R)R"])
def test_what_cannot_be_told_from_a_name_is_unknown(tmp_path, code):
    assert checked(tmp_path, saved(code))["verdict"] == "unknown"


def test_the_command_fails_a_pickle_that_is_no_model(tmp_path, capsys):
    (tmp_path / "model.pt").write_bytes(SHELL + b"\xff")
    assert main(["check", str(tmp_path / "model.pt"), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["imports"] == ["os.system"]
