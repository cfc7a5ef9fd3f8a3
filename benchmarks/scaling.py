"""Ten times the input may take about ten times the time, and ten times the bytes no more memory."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import files
from benchmarks.measure import (
    Command,
    Row,
    agree,
    ckptscope,
    duration,
    faster,
    python,
    run_process,
    time_calls,
    time_processes,
)

_ABOUT_TEN = 12
_PLAN = """
import sys, ckptscope
from ckptscope.runtime.session import prepare
print(prepare(ckptscope.Session(ckptscope.open(sys.argv[1])), ["y"], ["x"]).findings.node_count)
"""


def growth() -> Iterator[Row]:
    cases: list[tuple[str, int, Callable[[int], Command]]] = [
        ("`inspect`, {:,} tensors", 100_000, lambda n: ckptscope("inspect", files.many_tensors(n))),
        ("`graph`, {:,} nodes", 100_000, lambda n: ckptscope("graph", files.many_nodes(n))),
        ("planning a run, {:,} nodes", 100_000, lambda n: python(_PLAN, files.many_nodes(n))),
        ("`graph`, a 5 MB `graph.pbtxt`", 14_000, lambda n: ckptscope("graph", files.text_graph(n))),
        (
            "`timeline`, {:,} steps, 200 checkpoints",
            20_000,
            lambda n: ckptscope("timeline", files.training_run(n)),
        ),
        (
            "a `while` loop, {:,} iterations",
            100_000,
            lambda n: ckptscope("run", files.while_loop(), "--fetch", "y", "--feed", f"n={n}"),
        ),
    ]
    for title, size, command in cases:
        large, small = time_processes(command(size), command(size // 10), repeats=3)
        ratio = large.seconds / small.seconds
        peer = f"a tenth of it: {duration(small.seconds)}"
        yield Row(
            title.format(size),
            duration(large.seconds),
            peer,
            f"{ratio:.1f}x",
            "about 10x",
            ratio <= _ABOUT_TEN,
        )
    yield _text_parser(files.text_graph(14_000))


def _text_parser(path: Path) -> Row:
    from google.protobuf import text_format
    from tensorflow.core.framework.graph_pb2 import GraphDef

    from ckptscope import open as open_model

    calls = (
        lambda: len(open_model(path).graph.nodes),
        lambda: len(text_format.Parse(path.read_text(), GraphDef()).node),
    )
    agree("nodes", *(call() for call in calls))
    ours, theirs = time_calls(*calls, repeats=2)
    return faster("opening a 5 MB `graph.pbtxt`", ours, "protobuf's text parser", theirs, None)


def memory() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=files.CACHE) as scratch:
        output = ("-o", Path(scratch, "out.safetensors"), "--force")
        commands: dict[str, Callable[[int], Command]] = {
            "check": lambda size: ckptscope("check", files.checkpoint(size, 0)),
            "diff": lambda size: ckptscope("diff", files.checkpoint(size, 0), files.checkpoint(size, 1)),
            "export": lambda size: ckptscope("export", files.checkpoint(size, 0), *output),
        }
        for name, command in commands.items():
            large, small = time_processes(command(2000), command(200), repeats=1, statuses=(0, 1))
            ours = f"{large.mib:.0f} MiB, {duration(large.seconds)}"
            peer = f"200 MB: {small.mib:.0f} MiB, {duration(small.seconds)}"
            result = f"{large.mib / small.mib:.2f}x its memory"
            yield Row(f"`{name}`, 2 GB", ours, peer, result, "under 300 MiB", large.mib < 300)


_COUNT_READS = """
import sys, ckptscope.cli.main
from ckptscope.sources.local import FileSource
read, counts = FileSource.read_into, []
FileSource.read_into = lambda self, at, buffer: counts.append(len(buffer)) or read(self, at, buffer)
ckptscope.cli.main.main(["inspect", sys.argv[1]])
print(sum(counts))
"""


def quantized() -> Iterator[Row]:
    """The export is 8 GB of bfloat16."""
    for scheme in ("gptq", "awq", "compressed-tensors"):
        model = files.four_bit(scheme)
        nbytes = int(run_process(python(_COUNT_READS, model)).output.split()[-1])
        yield Row(
            f"`inspect`, 2 GB {scheme}",
            f"reads {nbytes / 1024:.0f} KiB",
            "",
            "",
            "under 1 MiB",
            nbytes < 1 << 20,
        )
        with tempfile.TemporaryDirectory(dir=files.CACHE) as scratch:
            output = ("--dtype", "bfloat16", "--shard-size", "5GB", "-o", scratch)
            for name, options in {"check": (), "export --dequantize": output}.items():
                run = run_process(ckptscope(*name.split(), model, *options))
                ours = f"{run.mib:.0f} MiB, {duration(run.seconds)}"
                yield Row(f"`{name}`, 2 GB {scheme}", ours, "", "", "under 300 MiB", run.mib < 300)
