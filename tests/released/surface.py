"""What programs can rely on: JSON keys with their types, flags, and the parameters of the Python API.

At each release, `python -m tests.released.surface` adds what is new to `surface.json`. Nothing is ever
removed from that file.
"""

import contextlib
import functools
import inspect
import io
import json
import re
import shlex
import tempfile
from pathlib import Path

import numpy as np

import ckptscope
from ckptscope.cli.main import COMMANDS, main
from tests.support import FIXTURES

RECORD = Path(__file__).with_name("surface.json")

COMMAND_LINES = """
inspect alexnet --stats
inspect tf2-object
inspect tflite-int8
inspect torch-varieties --stats
inspect torch-whole-module
inspect cut-shard --stats
inspect onnx-control-flow
inspect onnx-transformer-tiny
inspect savedmodel-tf2
get-tensor alexnet fc1/W --stats
get-tensor alexnet fc1/W[0] --all -o {out}/row.npy
collections collections
graph savedmodel-tf2
graph onnx-control-flow --op If
graph catsdogs-run --node batch
graph savedmodel-tf2 --node StatefulPartitionedCall
run alexnet --fetch fc1/Relu --random-inputs --trace
run onnx-nan --feeds {out}/huge.npz --first-nan
run alexnet --fetch fc3/b --expect {out}/expected.npz
run mlp-adam-train --target train --steps 2 --random-inputs
check alexnet
check cut-shard
check diverged-run
check finetuned-pair/pretrained --restore-into finetuned-pair/finetune
check saver-renamed --restore-into saver-renamed
diff diverged-run/model.ckpt-100 diverged-run/model.ckpt-300
diff converted-pair/model.ckpt-10 converted-pair/bad-weight.onnx --pair auto
diff onnx-quantized/float.onnx onnx-quantized/model.onnx
diff converted-pair/good.onnx converted-pair/bad-padding.onnx
diff converted-pair/model.ckpt-10 converted-pair/bad-weight.onnx --run
timeline diverged-run
timeline frozen-layer-run
export alexnet -o {out}/a.safetensors --drop-optimizer --dtype float16
extract onnx-extract --input 22 --output 28 -o {out}/part.onnx
""".strip().splitlines()

CALLABLES = """open stats check diff diff_run timeline export NewCheckpointReader Session Session.run
    Session.run_signature Model.get_collection Tensor.numpy runtime.onnx_backend.prepare""".split()  # noqa: SIM905

_KEYED_BY_NAMES = {
    *("attributes", "candidates", "collections", "devices", "guesses", "metadata", "ops", "renames"),
    *("scalars", "signatures", "tensors", "checkpoints", "opsets"),
}


def run_json(line):
    """The exit status and the JSON of a command line, run among the fixtures."""
    with tempfile.TemporaryDirectory() as out, contextlib.chdir(FIXTURES):
        np.savez(f"{out}/huge.npz", x=np.full((1, 6), 1e38, np.float32))
        np.savez(f"{out}/expected.npz", **{"fc3/b": np.ones(10, np.float32)})
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
            status = main([*shlex.split(line.format(out=out)), "--json"])
    return status, json.loads(printed.getvalue())


def key_paths(value, path=""):
    """Such as `.pairs[].equal: bool`. Keys that are a model's own names count as one, `*`."""
    if isinstance(value, dict):
        is_named = path.rpartition(".")[2] in _KEYED_BY_NAMES
        inner = [key_paths(item, f"{path}.{'*' if is_named else key}") for key, item in value.items()]
    else:
        inner = [key_paths(item, f"{path}[]") for item in value] if isinstance(value, list) else []
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path if value is None else f"{path}: {kind}", path}.union(*inner) - {"", ": dict"}


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([command, "--help"])
    options = printed.getvalue().partition("Options:")[2].partition("Examples:")[0]
    heads = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", options, re.MULTILINE)
    return {flag for head in heads for flag in head.split(", ")}


def parameters(name):
    """Each with its default, and with its place unless it is only a keyword."""
    found = inspect.signature(functools.reduce(getattr, name.split("."), ckptscope)).parameters.values()
    places = {f"{at}: {each.name}" for at, each in enumerate(found) if each.kind is not each.KEYWORD_ONLY}
    return places | {f"{each.name}={each.default!r}" for each in found if each.default is not each.empty}


def _present():
    keys = {line: key_paths(run_json(line)[1]) for line in COMMAND_LINES}
    return {
        "names": {"ckptscope": set(ckptscope.__all__)},
        "parameters": {name: parameters(name) for name in CALLABLES},
        "flags": {command: flags(command) for command in COMMANDS},
        "json": {
            line: {p for p in paths if not any(q.startswith(f"{p}: ") for q in paths)}
            for line, paths in keys.items()
        },
    }


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for section, groups in _present().items():
        for key, items in groups.items():
            known = record.setdefault(section, {}).get(key, "")
            record[section][key] = " | ".join(sorted({*filter(None, known.split(" | ")), *items}))
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
