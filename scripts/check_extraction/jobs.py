"""Extracting the part of a case that each of its recorded runs goes through."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ckptscope
from ckptscope.model import Model
from ckptscope.transforms.extract.plan import Request, plan_extract
from ckptscope.writers.graphs import write_graph


def extracted_runs(case: Path, folder: Path) -> Iterator[dict[str, Any]]:
    """Each run of the case, with the `file` in `folder` that should repeat it, or else the `fault`."""
    expected = json.loads((case / "expected.json").read_text(encoding="utf-8"))
    if not expected.get("runs"):
        return
    with ckptscope.open(str(case / expected["open"])) as model:
        suffix = ".onnx" if model.format == "onnx" else ".pb"
        for number, run in enumerate(expected["runs"]):
            name = f"{case.name}-{number}"
            job = _by_tensor_names(run, model) | {"name": name, "arrays": str(case / run["arrays"])}
            try:
                part = plan_extract(model, Request(list(job["fetches"]), list(job["feeds"])))
                yield job | {"file": write_graph(part.graph, model, str(folder / f"{name}{suffix}"))[0]}
            except ckptscope.CkptscopeError as error:
                yield job | {"fault": error.summary}


def _by_tensor_names(run: dict[str, Any], model: Model) -> dict[str, Any]:
    if "signature" not in run:
        return run
    signature = model.signatures[run["signature"]]
    feeds = {signature.inputs[key]: array for key, array in run["feeds"].items()}
    return run | {
        "feeds": feeds,
        "fetches": {signature.outputs[k]: array for k, array in run["fetches"].items()},
    }
