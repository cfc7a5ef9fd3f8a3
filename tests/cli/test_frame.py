"""The rules that hold for every command."""

import json
import os
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from safetensors.numpy import save, save_file

from ckptscope import __version__
from ckptscope.cli import main as entry
from ckptscope.cli.main import COMMANDS, main
from ckptscope.cli.output import print_json
from tests.support import FIXTURES, path_of

PROGRAM = [sys.executable, "-m", "ckptscope"]
ALEXNET = path_of("alexnet")


def test_the_version_is_shown(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"ckptscope {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"ckptscope {command}" in capsys.readouterr().out.partition("Examples:")[2]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["inspcet", ALEXNET], "Did you mean 'inspect'?"),
        (["get_tensor"], "Did you mean 'get-tensor'?"),
        (["inspect", "--dept", "1"], "--depth"),
        (["inspect", ALEXNET, "--jobs", "0"], "--jobs"),
        (["inspect", ALEXNET, "--sort", "colour"], "--sort"),
        (["diff", ALEXNET, ALEXNET, "--rtol", "nan"], "--rtol"),
        (["inspect", "no/such/model"], "no/such"),
        (["inspect", "caf\udce9"], r"caf\xe9"),
        (["inspect", __file__], "test_frame.py"),
        (["inspect", ""], "empty"),
        (["inspect", ALEXNET, "-m", "other"], "two models"),
    ],
)
def test_a_mistake_is_named_on_stderr_with_status_2(args, said, capsys):
    assert main(args) == 2
    out, err = capsys.readouterr()
    assert not out and err.startswith("error: ") and said in err and "unexpected" not in err


@pytest.mark.parametrize(
    ("args", "meant"),
    [
        ([], ["browse"]),
        ([ALEXNET], ["browse", ALEXNET]),
        (["-m", "inspect"], ["browse", "-m", "inspect"]),
        (["-m", "x", "inspect", "--json"], ["inspect", "-m", "x", "--json"]),
    ],
)
def test_a_command_line_without_a_command_means_browse(args, meant):
    assert entry._command_first(args) == meant


def test_the_model_is_the_option_else_the_variable_else_the_folder(capsys, monkeypatch):
    def opened(*args):
        assert main(["inspect", "--json", *args]) == 0
        out, err = capsys.readouterr()
        return json.loads(out)["format"], err

    monkeypatch.chdir(FIXTURES / "alexnet")
    monkeypatch.delenv("CKPTSCOPE_MODEL", raising=False)
    found, said = opened()
    assert found == "tf-checkpoint" and "model-330000" in said
    monkeypatch.setenv("CKPTSCOPE_MODEL", path_of("safetensors"))
    found, said = opened()
    assert found == "safetensors" and "CKPTSCOPE_MODEL" in said
    assert opened("-m", ALEXNET) == ("tf-checkpoint", "")


def test_json_is_strict(capsys):
    print_json({"a": [np.float32("nan"), np.array([-np.inf]), complex(1, np.inf), b"\xff\x1b"]})
    assert json.loads(capsys.readouterr().out) == {"a": ["NaN", ["-Infinity"], [1, "Infinity"], "\\xff\x1b"]}


@pytest.mark.parametrize(("mishap", "status"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 2)])
def test_an_interruption_or_a_bug_gives_no_traceback(mishap, status, capsys, monkeypatch):
    def fail(*args, **options):
        raise mishap

    monkeypatch.delenv("CKPTSCOPE_DEBUG", raising=False)
    monkeypatch.setattr("ckptscope.cli.opening.open_model", fail)
    assert main(["inspect", ALEXNET]) == status
    assert "Traceback" not in capsys.readouterr().err


def test_colour_is_for_terminals_and_obeys_no_color(capsys, monkeypatch):
    def is_coloured():
        main(["inspect", ALEXNET])
        return "\x1b[" in capsys.readouterr().out

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert not is_coloured()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert is_coloured()
    monkeypatch.setenv("NO_COLOR", "1")
    assert not is_coloured()


def test_a_closed_pipe_is_met_in_silence():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, "inspect", ALEXNET], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_locale_gets_ascii(tmp_path):
    save_file({"权": np.arange(9.0)}, path := tmp_path / "m.safetensors")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    shown = subprocess.check_output([*PROGRAM, "get-tensor", path, "权", "--stats"], env=environment)
    assert shown.startswith(rb"\u6743") and b"####" in shown


def test_the_shell_completes_commands():
    asked = {"_CKPTSCOPE_COMPLETE": "complete_bash", "COMP_WORDS": "ckptscope ins", "COMP_CWORD": "1"}
    assert subprocess.check_output(PROGRAM, env=os.environ | asked).split() == [b"inspect"]


def test_listing_a_checkpoint_imports_nothing_heavy():
    script = "import sys; from ckptscope.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    *_, loaded = subprocess.check_output([sys.executable, "-c", script, "inspect", ALEXNET]).splitlines()
    assert not {b"numpy", b"onnx", b"ml_dtypes", b"textual", b"rich"} & set(loaded.split())
    assert b"pydantic" not in loaded.split() or any("pydantic" in each for each in metadata.requires("typer"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_need_not_be_utf8(tmp_path):
    model, exported = tmp_path / "caf\udce9.safetensors", tmp_path / "th\udce9.npz"
    model.write_bytes(save({"w": np.arange(3.0)}))
    subprocess.run(
        [*PROGRAM, "export", model, "-o", exported, "--match", "w", "--match", "\udce9"], check=True
    )
    assert np.load(exported)["w"].tolist() == [0, 1, 2]
