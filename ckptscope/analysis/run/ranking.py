"""The largest values of a classifier's output, with their labels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ckptscope.analysis.run.labels import own_labels
from ckptscope.analysis.run.outputs import Output, Ranked
from ckptscope.analysis.run.request import RunRequest
from ckptscope.errors import UsageError
from ckptscope.model import Family, Kind, Model, Tensor
from ckptscope.model.nesting import Address, inner_graphs
from ckptscope.model.walk import origin

DEFAULT_TOP = 5
_SCORES = re.compile(r"logit|prob|score|softmax|predict|class", re.I)
_FEATURES = re.compile(r"embed|hidden|feature|pool", re.I)
_PASSING = (Family.IDENTITY, Family.CAST, Family.RESHAPE, Family.QUANTIZE, Family.DEQUANTIZE, Family.ADD)


def with_ranks(model: Model, request: RunRequest, outputs: list[Output]) -> list[Output]:
    """With their largest values: those that were asked for, or else a classifier's."""
    counts = [class_count(each.tensor) for each in outputs]
    is_asked = request.asks_for_top
    is_row = [
        count and each.tensor.size // count <= each.tensor.shape[0]
        for each, count in zip(outputs, counts, strict=True)
    ]
    is_map = [each.tensor.ndim > 3 and not row for each, row in zip(outputs, is_row, strict=True)]
    if any(is_row) or model.require_graph().dialect.channels_first:  # A map's last axis is then its width.
        counts = [0 if skipped else count for count, skipped in zip(counts, is_map, strict=True)]
    if is_asked and not (len(request.labels) in counts if request.labels else any(counts)):
        raise _no_classes(request.labels, counts)

    def is_ranked(output: Output, classes: int) -> bool:
        if is_asked:
            return classes == len(request.labels) if request.labels else classes > 0
        if output.note or output.is_indexed:
            return False
        address, tensor = model.address(output.source), (output.real or output).tensor
        is_output = not request.fetches or output.source in model.require_graph().outputs
        return is_classifier(address, tensor.name, tensor, is_output=is_output)

    chosen = [is_ranked(*each) for each in zip(outputs, counts, strict=True)]
    labels = request.labels or (own_labels(model) if any(chosen) else None)
    return [
        replace(each, top=ranked((each.real or each).tensor, request.top or DEFAULT_TOP, own))
        if is_chosen
        else each
        for each, classes, is_chosen in zip(outputs, counts, chosen, strict=True)
        for own in [labels if labels and len(labels) == classes else None]
    ]


def with_labels(output: Output, labels: Sequence[str] | None) -> Output:
    """Ranked under these labels, if it is one row of as many scores for each sample."""
    tensor = (output.real or output).tensor
    if not labels or class_count(tensor) != len(labels) or tensor.size > len(labels) * tensor.shape[0]:
        return output
    return replace(output, top=ranked(tensor, DEFAULT_TOP, labels))


def _no_classes(labels: Sequence[str] | None, counts: Sequence[int]) -> UsageError:
    if not labels or not any(counts):
        return UsageError("no output has an axis of classes to rank", hint="Name one with `fetch=`.")
    sizes, hint = " or ".join(map(str, dict.fromkeys(filter(None, counts)))), "Give the model's own labels."
    if len(labels) == 1:
        hint = "Write each label in a line of its own."
    elif len(labels) + 1 in counts:
        hint = "If class 0 is the background, add a label for it at the start."
    elif len(labels) - 1 in counts:
        hint = f"If the first, {labels[0]!r}, is a heading or the background, take it out."
    given = f"there are {len(labels)} labels" if labels[1:] else "there is 1 label"
    return UsageError(f"{given}, but the output has {sizes} classes", hint=hint)


def class_count(tensor: Tensor) -> int:
    """The size of its last axis, but for those of size 1 that a pooling left; 0 if it has no classes."""
    is_pooled = tensor.ndim == 4 and tensor.shape[2:] == (1, 1)
    is_real = tensor.dtype.kind in (Kind.FLOAT, Kind.INT, Kind.UINT) and tensor.ndim and tensor.size
    return tensor.shape[1 if is_pooled else -1] if is_real else 0


def ranked(tensor: Tensor, count: int, labels: Sequence[str] | None) -> list[list[Ranked]]:
    """For each row. NaN comes first, so that it is seen."""
    found = []
    for row in tensor.numpy().reshape(-1, class_count(tensor)):
        values = row.astype(np.float64)
        best = np.argsort(np.where(np.isnan(values), -np.inf, -values), kind="stable")[:count].tolist()
        found.append([Ranked(at, labels[at] if labels else None, values[at].item()) for at in best])
    return found


def is_classifier(address: Address, name: str, tensor: Tensor, *, is_output: bool) -> bool:
    """Whether it is one row of scores for each sample, going by its name and the op that makes it."""
    classes = class_count(tensor)
    if (
        tensor.dtype.kind is not Kind.FLOAT
        or classes < 2
        or tensor.size not in (classes, classes * tensor.shape[0])
    ):
        return False
    family = _source_family(address)
    is_head = is_output and family in (Family.MATMUL, Family.CONV) and not _FEATURES.search(name)
    return family is Family.SOFTMAX or is_head or bool(_SCORES.search(name.rpartition("/")[2]))


def _source_family(address: Address) -> Family | None:
    while True:
        scope, value, _ = origin(address.scope, address.local_name, _PASSING)
        if (node := scope.graph.producers.get(value)) is None:
            return None
        calls = [inner for inner in inner_graphs(node, scope.top.functions) if inner.is_call]
        results = calls[0].graph.outputs[node.outputs.index(value) :] if calls else ()
        if not results:
            is_softmax = node.attributes.get("activation") == "softmax"
            return Family.SOFTMAX if is_softmax else scope.graph.family(node)
        address = Address(scope.enter(node, calls[0]), results[0])
