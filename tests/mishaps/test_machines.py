"""Few open files, little memory, a dropped terminal, a closed output, and Windows' paths and quotes."""

import ntpath
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper
from onnx.numpy_helper import from_array
from safetensors.numpy import save_file

import ckptscope
from ckptscope import escaping
from ckptscope.errors import FileChangedError
from ckptscope.runtime.memory import within_free_memory
from ckptscope.sources import local
from tests.hostile.models import save_onnx
from tests.support import path_of

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's limits and signals")


def command(*args, before="pass", shell='"$@"'):
    script = (
        f"import os, signal, sys\nfrom ckptscope.cli.main import main\n{before}\nsys.exit(main(sys.argv[1:]))"
    )
    words = ["sh", "-c", shell, "sh", sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


def shards(folder, count):
    paths = [folder / f"m-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
    for number, path in enumerate(paths):
        save_file({f"w{number}": np.full(3, number, "f4")}, path)
    return paths


@posix
def test_more_shards_than_open_files(tmp_path):
    first = shards(tmp_path, 70)[0]
    done = command("diff", first, first, shell='ulimit -n 48; "$@"')
    assert done.returncode == 0 and "70" in done.stdout


def test_a_shard_that_is_opened_again_must_be_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_MAX_OPEN_FILES", 2)
    paths = shards(tmp_path, 6)
    model = ckptscope.open(paths[0])
    save_file({"w1": np.zeros(3, "f4")}, other := tmp_path / "other")
    os.utime(other, ns=(0, paths[1].stat().st_mtime_ns))
    other.replace(paths[1])
    assert model.tensors["w2"].numpy().tolist() == [2] * 3
    with pytest.raises(FileChangedError):
        model.tensors["w1"].numpy()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to its free memory")
def test_an_activation_beyond_the_free_memory_is_refused_before_it_is_filled(tmp_path):
    node = helper.make_node("Add", ["a", "b"], ["y"], "outer")
    sides = [from_array(np.ones((1 << 15, 1), "f4"), "a"), from_array(np.ones(1 << 15, "f4"), "b")]
    little = (
        "from ckptscope.runtime import memory; memory.free_nbytes = lambda: 1 << 29; os.cpu_count = lambda: 2"
    )
    done = command("run", save_onnx(tmp_path / "m.onnx", [node], sides), "--fetch", "y", before=little)
    assert done.returncode == 2 and "'outer'" in done.stderr and "4.00 GiB" in done.stderr


@posix
@pytest.mark.parametrize(("handler", "status", "left"), [("SIG_DFL", 129, []), ("SIG_IGN", 0, ["out.npz"])])
def test_a_hang_up_leaves_no_part_and_nohup_is_heeded(tmp_path, handler, status, left):
    before = f"signal.signal(signal.SIGHUP, signal.{handler})"
    before += "; os.fsync = lambda _: signal.raise_signal(signal.SIGHUP)"
    done = command("export", path_of("alexnet"), "-o", tmp_path / "out.npz", before=before)
    assert (done.returncode, os.listdir(tmp_path)) == (status, left)


@posix
def test_with_stdout_closed_the_status_is_the_verdict():
    done = command("check", path_of("safetensors-sharded"), shell='"$@" >&-')
    assert (done.returncode, "rror" in done.stderr) == (0, False)


@pytest.mark.parametrize(
    ("typed", "kept"), [("E:\\", "E:\\"), ("E:/", "E:/"), ("E:", "E:"), ("E:\\runs\\", "E:\\runs")]
)
def test_a_drive_keeps_its_root(typed, kept):
    assert local.without_last_slash(typed, ntpath) == kept


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("E:\\runs\\m.onnx", "E:\\runs\\m.onnx"),
        ("w[0, :5]", '"w[0, :5]"'),
        ("my runs\\", '"my runs\\\\"'),
        ('a"&b', '"a""&b"'),
        ("%PATH%", '""^%"PATH"^%""'),
    ],
)
def test_a_suggested_command_suits_cmd(word, quoted, monkeypatch):
    monkeypatch.setattr(escaping.sys, "platform", "win32")
    assert escaping.shell_word(word) == quoted


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to its free memory")
def test_runs_that_overlap_leave_the_limit_on_memory_as_it_was():
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    first, second = within_free_memory(), within_free_memory()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    during = resource.getrlimit(resource.RLIMIT_DATA)
    second.__exit__(None, None, None)
    assert during[0] != resource.RLIM_INFINITY and resource.getrlimit(resource.RLIMIT_DATA) == before
