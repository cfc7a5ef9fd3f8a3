"""Scans on Dask. The scheduler, its dashboard and the workers are processes bound to 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.analysis.scan import cluster
from ckptscope.analysis.scan import scanner as scan
from ckptscope.analysis.stats.describe import stats
from ckptscope.cli.main import main
from ckptscope.errors import AccessError
from tests.analysis.scan.dask_programs import running
from tests.servers import serving
from tests.support import FIXTURES, copy_of


@contextmanager
def scheduler_in(folder):
    file = folder / "scheduler.json"
    impatience = {"distributed.comm.timeouts.connect": "3s"}  # With a worker that was killed.
    with running(folder, "scheduler", "--port", 0, "--scheduler-file", file, settings=impatience) as process:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"], process


@contextmanager
def workers_of(address, folder, count):
    with ExitStack() as stack:
        arguments = (folder, "worker", address, "--no-nanny", "--nthreads", 1)
        workers = [stack.enter_context(running(*arguments)) for _ in range(count)]
        with cluster.connect(address) as connected:
            wait_until(lambda: len(connected._client.nthreads()) == count)
        yield workers


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with scheduler_in(folder) as (address, _), workers_of(address, folder, 2):
        yield address


@pytest.mark.parametrize(
    "command",
    [
        "inspect dtypes --stats",
        "inspect torch-training --stats",
        "get-tensor alexnet fc1/W --stats",
        "check cut-shard",
        "check diverged-run",
        "diff finetuned-pair/pretrained finetuned-pair/finetune",
        "timeline diverged-run",
    ],
)
def test_a_command_gives_the_local_answer(command, two_workers, capsys, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    submitted, submit = [], cluster.Cluster.submit
    monkeypatch.setattr(cluster.Cluster, "submit", lambda *args: submitted.append(1) or submit(*args))
    local = main([*command.split(), "--json"]), json.loads(capsys.readouterr().out)
    status = main([*command.split(), "--json", "--scheduler", two_workers])
    assert (status, json.loads(capsys.readouterr().out)) == local
    assert submitted


def test_workers_read_their_own_ranges_of_a_url(two_workers, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(scan, "TASK_SIZE", 1 << 19)
    file = tmp_path / "m.safetensors"
    save_file({"w": np.random.default_rng(0).normal(size=1 << 21).astype("f4")}, file)
    with serving(tmp_path) as server, scan.open_scanner(scheduler=two_workers) as scanner:
        found = stats(ckptscope.open(f"{server.url}/{file.name}").tensors["w"], scanner=scanner)
    assert found == stats(ckptscope.open(file).tensors["w"])


def test_a_file_that_workers_lack_is_an_error_and_no_finding(two_workers, tmp_path):
    folder = copy_of("alexnet", tmp_path)
    tensor = ckptscope.open(folder).tensors["fc1/W"]
    folder.rename(tmp_path / "elsewhere")
    with (
        scan.open_scanner(scheduler=two_workers) as scanner,
        pytest.raises(AccessError, match=r"(?s)a worker failed: .*no such file.*same path"),
    ):
        stats(tensor, scanner=scanner)


def test_a_scan_outlives_one_worker_and_says_when_more_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "TASK_SIZE", 1 << 14)
    save_file({"w": np.random.default_rng(0).normal(size=1 << 19).astype("f4")}, tmp_path / "m.safetensors")
    tensor = ckptscope.open(tmp_path / "m.safetensors").tensors["w"]

    def killing(scanner, process):
        return replace(scanner, on_progress=lambda done, total: 2 * done >= total and process.kill())

    with scheduler_in(tmp_path) as (address, scheduler), ExitStack() as stack:
        workers = stack.enter_context(workers_of(address, tmp_path, 2))
        scanner = stack.enter_context(scan.open_scanner(scheduler=address))
        assert stats(tensor, scanner=killing(scanner, workers[0])) == stats(tensor)
        wait_until(lambda: workers[0].exitcode is not None)
        assert workers[0].exitcode != 0

        monkeypatch.setattr(cluster, "_WORKER_WAIT_SECONDS", 0.2)
        monkeypatch.setattr(cluster, "_FETCH_SECONDS", 1)
        with pytest.raises(AccessError, match="has no workers"):
            stats(tensor, scanner=killing(scanner, workers[1]))
        with pytest.raises(AccessError, match="has no workers"), scan.open_scanner(scheduler=address):
            pass

        (tmp_path / "ckptscope.py").write_text("raise ImportError")  # Found first, in the worker's folder.
        with workers_of(address, tmp_path, 1), pytest.raises(AccessError, match="a worker has no ckptscope"):
            stats(tensor, scanner=scanner)

        scheduler.kill()
        scheduler.join()
        monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 0.5)
        with pytest.raises(AccessError, match="stopped answering"):
            stats(tensor, scanner=scanner)


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="a process cannot be frozen here")
def test_a_frozen_worker_is_named_and_a_dead_scheduler_gives_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_SILENCE_SECONDS", 2)
    with scheduler_in(tmp_path) as (address, scheduler), workers_of(address, tmp_path, 1) as (worker,):
        os.kill(worker.pid, signal.SIGSTOP)
        with pytest.raises(AccessError, match=r"the worker tcp://\S+ has not answered"):
            ckptscope.check(FIXTURES / "alexnet", scheduler=address)
        script = (
            "import sys; from ckptscope.analysis.scan import cluster; from ckptscope.cli.main import main;"
            "cluster._ANSWER_SECONDS = 1; sys.exit(main(sys.argv[1:]))"
        )
        command = [sys.executable, "-c", script, "check", FIXTURES / "alexnet", "--scheduler", address]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as checking:
            with cluster.connect(address) as connected:
                wait_until(lambda: any(connected._client.processing().values()) or checking.poll())
            scheduler.kill()
            said = checking.communicate(timeout=120)[1]
    assert checking.returncode == 2 and "stopped answering" in said and "Traceback" not in said


def test_an_unreachable_scheduler_is_named(capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        assert main(["check", str(FIXTURES / "alexnet"), "--scheduler", address]) == 2
    assert f"{address}: cannot reach the scheduler" in capsys.readouterr().err
    assert main(["check", str(FIXTURES / "alexnet"), "--scheduler", "localhost"]) == 2
    assert "tcp://HOST:PORT" in capsys.readouterr().err
