"""Where the activations of two models part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ckptscope.analysis.diff.run import Compared, Divergence, RunDiff
from ckptscope.analysis.diff.run.recording import Activation
from ckptscope.render.diff.graph import optional_text
from ckptscope.render.diff.json import distance_json
from ckptscope.render.diff.weights import FIGURES, figures, model_lines, non_finite_text, transposition
from ckptscope.render.graph.nodes import attribute_json
from ckptscope.render.layout.columns import columns, fields
from ckptscope.render.layout.lines import Line, accent, bad, bold, dim, good, sections, warn
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import listed, plural


def run_diff_lines(diff: RunDiff) -> Iterator[Line]:
    divergence = diff.divergence
    return sections(
        [_conclusion(diff)],
        model_lines(diff.a, diff.b),
        _side_by_side(divergence) if divergence else (),
        fields(_evidence(diff)),
        _outputs(diff.outputs),
    )


def _conclusion(diff: RunDiff) -> Line:
    if diff.divergence is None:
        count = plural(len(diff.agreeing), "activation")
        return [good("The models agree on this input: "), f"the outputs are the same, as are {count} in all."]
    at = diff.divergence.at
    where = at.a.name if at.a.name == at.b.name else f"{at.a.name} in A and {at.b.name} in B"
    if at.distance is None:
        how = f"the shapes are {format_shape(at.a.sketch.shape)} and {format_shape(at.b.sketch.shape)}"
    elif at.distance.finite and not non_finite_text(at.distance):
        how = f"the relative error is {format_number(at.distance.rel_l2, 2)}"
    else:
        how = non_finite_text(at.distance) or f"{plural(at.distance.changed, 'value')} changed"
    return [bad("The models first differ at "), bold(where), f": {how}."]


def _side_by_side(divergence: Divergence) -> Iterator[Line]:
    sides = (divergence.node_a, divergence.node_b)
    ours, theirs = map(_settings, sides)
    rows: list[list[Line]] = [
        [dim("node"), *(accent(each.node.name if each.node else each.name) for each in sides)],
        [dim("op"), *(each.op or "input" for each in sides)],
        [dim("shape"), *(format_shape(each.sketch.shape) for each in sides)],
    ]
    for name in sorted({**ours, **theirs}):
        texts = [optional_text(each.get(name)) for each in (ours, theirs)]
        is_at_odds = name in ours and name in theirs and texts[0] != texts[1] and sides[0].op == sides[1].op
        rows.append([dim(name), *(map(warn, texts) if is_at_odds else texts)])
    steps = (divergence.steps_a, divergence.steps_b)
    if max(map(len, steps)) > 1:
        rows.append([dim("steps"), *(listed((each.op for each in path), len(path)) for path in steps)])
    return columns(rows, header=["", "A", "B"])


def _settings(activation: Activation) -> dict[str, Any]:
    """A node's attributes, and its small constant inputs."""
    attributes = activation.node.attributes if activation.node else {}
    constants = {f"input {at}": _as_attribute(value) for at, value in activation.constants.items()}
    return {name: value for name, value in attributes.items() if not name.startswith("_")} | constants


def _as_attribute(value: Any) -> Any:
    return tuple(map(_as_attribute, value)) if isinstance(value, list) else value


def _evidence(diff: RunDiff) -> Iterator[tuple[str, Line]]:
    for shared in diff.inputs:
        yield "input", _both(shared.a, shared.b, transposition(shared.permutation))
    for label, names in (("only in A", diff.only_a), ("only in B", diff.only_b)):
        if names:
            yield label, listed(names, len(names))
    if diff.divergence is None:
        if worst := max(diff.agreeing, key=lambda found: found.error, default=None):
            error = f"relative error about {format_number(worst.error, 1)}" if worst.error else "identical"
            yield "least alike", _both(worst.a.name, worst.b.name, error)
    elif last := diff.divergence.last_agreement:
        yield "last equal", _both(last.a.name, last.b.name, transposition(last.permutation))


def _both(a: str, b: str, remark: str) -> Line:
    return [a, "" if a == b else f" and {b}", dim(f"  {remark}") if remark else ""]


def _outputs(outputs: Sequence[Compared]) -> Iterator[Line]:
    rows = (
        [
            _both(each.a.name, each.b.name, ""),
            *figures(each.distance),
            dim("agrees") if each.agrees else warn("differs" if each.distance else "has another shape"),
        ]
        for each in outputs
    )
    return columns(rows, align="<>>>", header=["output", *FIGURES])


def run_diff_json(diff: RunDiff) -> dict[str, Any]:
    return {
        "equal": diff.equal,
        "first_divergence": diff.divergence and _divergence_json(diff.divergence),
        "pairs": list(map(_compared_json, diff.outputs)),
        "only_a": diff.only_a,
        "only_b": diff.only_b,
        "inputs": [shared._asdict() for shared in diff.inputs],
        "agreeing": [
            {"a": found.a.name, "b": found.b.name, "permutation": found.permutation}
            for found in diff.agreeing
        ],
    }


def _compared_json(compared: Compared) -> dict[str, Any]:
    return {
        "a": compared.a.name,
        "b": compared.b.name,
        "equal": compared.agrees,
        **distance_json(compared.distance),
        "permutation": compared.permutation,
        "shapes": [compared.a.sketch.shape, compared.b.sketch.shape],
    }


def _divergence_json(divergence: Divergence) -> dict[str, Any]:
    last = divergence.last_agreement
    return {
        **_compared_json(divergence.at),
        "node_a": _node_json(divergence.node_a),
        "node_b": _node_json(divergence.node_b),
        "last_equal": last and {"a": last.a.name, "b": last.b.name},
    }


def _node_json(activation: Activation) -> dict[str, Any] | None:
    settings = {name: attribute_json(value) for name, value in _settings(activation).items()}
    node = activation.node
    return None if node is None else {"name": node.name, "op": node.op, "attributes": settings}
