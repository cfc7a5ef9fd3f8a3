"""Small hostile models, and a way to run commands on them under a cap on memory and time."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

import onnx
import pytest
from onnx import TensorProto, helper

from ckptscope.readers.tensorflow.schema import message_class

_CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
from ckptscope.cli.main import main
for args in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(args)
    print(json.dumps([status, out.getvalue(), err.getvalue()]), flush=True)
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run_capped(commands):
    """The outcome of each command line, by its key. All share a process with 1 GiB and 30 s of CPU."""
    pytest.importorskip("resource")
    lines = json.dumps([list(map(str, args)) for args in commands.values()])
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED], input=lines, capture_output=True, text=True, env=environment
    )
    outcomes = [Outcome(*json.loads(line)) for line in done.stdout.splitlines()]
    assert done.returncode == 0, (list(commands)[len(outcomes) :][:1], done.stderr)
    return dict(zip(commands, outcomes, strict=True))


def every_command(path, tensor, value, folder):
    """Command lines that look at the stored `tensor` and, unless it is None, at the graph's `value`."""
    commands = {
        "inspect": ["inspect", path],
        "stats": ["inspect", path, "--stats"],
        "values": ["get-tensor", path, tensor],
        "json": ["get-tensor", path, tensor, "--json"],
        "histogram": ["get-tensor", path, tensor, "--stats"],
        "csv": ["get-tensor", path, tensor, "-o", folder / "out.csv", "--force"],
        "misspelt": ["get-tensor", path, tensor[:-1]],
        "check": ["check", path],
        "diff": ["diff", path, path],
        "export": ["export", path, "-o", folder / "out", "--force"],
    }
    if value is not None:
        commands |= {
            "collections": ["collections", path],
            "graph": ["graph", path],
            "node": ["graph", path, "--node", value],
            "dot": ["graph", path, "--format", "dot"],
            "mermaid": ["graph", path, "--format", "mermaid"],
            "run": ["run", path, "--fetch", value, "--random-inputs", "--trace"],
            "unfed": ["run", path, "--fetch", value],
            "diff-run": ["diff", path, path, "--run", "--random-inputs"],
            "extract": ["extract", path, "--output", value, "-o", folder / f"out{path.suffix}", "--force"],
        }
    return commands


def written(path, data):
    path.write_bytes(data)
    return path


def save_onnx(path, nodes, tensors=(), inputs=(), functions=(), **parts):
    def ports(names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in names]

    graph = helper.make_graph(nodes, "g", ports(inputs), ports(nodes[-1].output), tensors, **parts)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    path.write_bytes(
        onnx.ModelProto(
            ir_version=10, graph=graph, opset_import=opsets, functions=functions
        ).SerializeToString()
    )
    return path


def tf_node(name, op, *inputs, **attributes):
    attr = {key: message_class("AttrValue")(**value) for key, value in attributes.items()}
    return message_class("NodeDef")(name=name, op=op, input=inputs, attr=attr)


def tf_constant(name, shape, **values):
    dtype = 7 if "string_val" in values else 1
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}
    return tf_node(name, "Const", dtype={"type": dtype}, value={"tensor": tensor})


def save_graph_def(path, nodes, functions=()):
    graph = message_class("GraphDef")(
        node=nodes, library={"function": functions}, versions={"producer": 1000}
    )
    path.write_bytes(graph.SerializeToString())
    return path


def save_safetensors(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path
