"""Full disks, signals, read-only folders and systems that are not POSIX."""

import builtins
import errno
import json
import os
import signal
import subprocess
import sys

import pytest

from ckptscope.cli.main import main
from tests.support import FIXTURES, path_of

MODEL = str(FIXTURES / "onnx-helper/test.onnx")
GRAPH = path_of("frozen-pb")
WRITERS = {
    "out.safetensors": ["export", GRAPH, "--match", "bn/*"],
    "out.npz": ["export", GRAPH],
    "out": ["export", GRAPH],
    "out.pb": ["extract", path_of("add-graph-pb"), "--output", "add"],
    "out.onnx": ["extract", MODEL, "--output", "output"],
    "out.npy": ["get-tensor", GRAPH, "bn/beta"],
    "out.csv": ["get-tensor", GRAPH, "bn/beta"],
    "run.npz": ["run", MODEL, "--random-inputs"],
}
OLD = dict.fromkeys(
    [*(name for name in WRITERS if name != "out"), "out.index", "out.data-00000-of-00001"], b"old"
)
_WITH_MISHAP = """
import json, os, resource, signal, sys
from ckptscope.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
if number := int(sys.argv[1]):
    os.fsync = lambda file: os.kill(os.getpid(), number)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))
for args in json.loads(sys.argv[2]):
    try:
        print("status", int(main(args)))
    except SystemExit as exit:
        print("status", int(exit.code))
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def commands(tmp_path):
    """Each way of writing, aimed at a file that exists."""
    for name, data in OLD.items():
        (tmp_path / name).write_bytes(data)
    return [[*args, "-o", str(tmp_path / name), "--force"] for name, args in WRITERS.items()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_mishap(number, commands):
    args = [sys.executable, "-B", "-c", _WITH_MISHAP, str(int(number)), json.dumps(commands)]
    done = subprocess.run(args, capture_output=True, text=True)
    statuses = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("status")]
    return statuses, done.stderr


@posix_only
@pytest.mark.parametrize(("name", "status"), [("full disk", 2), ("SIGINT", 130), ("SIGTERM", 143)])
def test_a_mishap_leaves_the_old_files_and_nothing_else(name, status, commands, tmp_path):
    statuses, said = with_mishap(getattr(signal, name, 0), commands)
    assert statuses == [status] * len(commands), said
    assert said.count("cannot be written") == (len(commands) if status == 2 else 0)
    assert "Traceback" not in said and "Exception" not in said
    assert contents(tmp_path) == OLD


@posix_only
def test_an_outright_kill_leaves_the_old_files_and_only_hidden_drafts(commands, tmp_path):
    assert with_mishap(signal.SIGKILL, commands[2:3]) == ([], "")
    left = contents(tmp_path)
    assert {name: data for name, data in left.items() if not name.startswith(".")} == OLD != left


def test_a_read_only_folder_is_named(commands, tmp_path, monkeypatch, capsys):
    def read_only(path, mode="r", *args, real=open, **options):
        if set(mode) & set("wxa+"):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, mode, *args, **options)

    monkeypatch.setattr(builtins, "open", read_only)
    assert [main(args) for args in commands] == [2] * len(commands)
    assert capsys.readouterr().err.count("cannot be written: Read-only file system") == len(commands)


def test_what_only_posix_has_is_not_needed(tmp_path, monkeypatch):
    def no_links(*paths):
        raise OSError(errno.EPERM, "no hard links here")

    monkeypatch.setattr("ckptscope.sources.local._HAS_PREADV", False)
    monkeypatch.setattr(os, "link", no_links)
    for name in ("preadv", "pread", "sched_getaffinity", "fork", "sysconf", "getuid"):
        monkeypatch.delattr(os, name, raising=False)
    assert main(["export", path_of("alexnet"), "-o", copy := str(tmp_path / "copy")]) == 0
    assert main(["diff", path_of("alexnet"), copy]) == 0
