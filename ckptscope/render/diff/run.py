"""Where the activations of two models first differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ckptscope.analysis.diff.run.report import Compared, Divergence, RunDiff
from ckptscope.render.diff.graph import optional_text
from ckptscope.render.diff.weights import FIGURES, figures, model_lines, non_finite_text, transposition
from ckptscope.render.layout.columns import columns, fields
from ckptscope.render.layout.lines import Line, accent, bad, bold, dim, good, sections, warn
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import listed, plural, unchecked_phrase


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
    if diff.divergence is None and diff.not_checked:
        return [warn("Could not tell whether the models agree: "), f"{unchecked_phrase(diff.not_checked)}."]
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
    ours, theirs = (each.settings for each in sides)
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
