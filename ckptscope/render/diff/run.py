"""Where the activations of two models first differ."""

from __future__ import annotations

from collections.abc import Iterator

from ckptscope.analysis.diff.run.report import Compared, Divergence, RunDiff
from ckptscope.render.diff.accuracy import (
    ACCURACY_TITLES,
    accuracy_cells,
    bounds_line,
    costliest_lines,
    keep_lines,
    layer_lines,
)
from ckptscope.render.diff.graph import optional_text
from ckptscope.render.diff.weights import FIGURES, figures, model_lines, non_finite_text, transposition
from ckptscope.render.layout.columns import columns, fields
from ckptscope.render.layout.lines import Line, accent, bad, bold, dim, good, sections, warn
from ckptscope.render.layout.numbers import format_number, format_shape
from ckptscope.render.layout.text import as_flags, listed, plural, unchecked_phrase
from ckptscope.render.run.results import random_input_text

USE_DATA = "The inputs were random, and a quantized model is calibrated for real ones. Use --data."


def run_diff_lines(diff: RunDiff, width: int = 80, *, show_all: bool = True) -> Iterator[Line]:
    figures = diff.figures
    is_bounded = figures is not None and figures.bounds.are_given
    has_costliest = figures is not None and bool(figures.costliest) and (diff.shows_layers or is_bounded)
    models = model_lines(diff.a, diff.b)
    if diff.simulated:
        models = fields([("A", diff.a.path), ("B", f"A, simulated in {diff.simulated}")])
    return sections(
        [run_conclusion(diff), *[dim(USE_DATA)] * bool(is_bounded and diff.random_inputs)],
        costliest_lines(figures, width) if figures and has_costliest else (),
        models,
        side_by_side(diff.divergence) if diff.divergence and not (is_bounded and has_costliest) else (),
        fields(_evidence(diff, is_bounded)),
        _outputs(diff) if diff.outputs else (),
        layer_lines(figures, width, show_all=show_all) if figures and diff.shows_layers else (),
        keep_lines(diff.keep) if diff.keep else (),
    )


def run_conclusion(diff: RunDiff) -> Line:
    if diff.refusal is not None:
        side, other = ("A", "B") if diff.refusal.side == "a" else ("B", "A")
        return [bad(f"{side} fails on an input that {other} takes: "), f"{diff.refusal.error.summary}."]
    if diff.lacks_outputs:
        side, names = ("B", diff.only_a) if diff.only_a else ("A", diff.only_b)
        return [
            bad("The models differ: "),
            f"{side} has no output for {listed(diff.keys.get(e, e) for e in names)}.",
        ]
    if diff.figures and diff.figures.bounds.are_given and (diff.has_fault or not diff.not_checked):
        return bounds_line(diff.figures)
    if diff.divergence is None and diff.not_checked:
        return [
            warn("Could not tell whether the models agree: "),
            f"{as_flags(unchecked_phrase(diff.not_checked))}.",
        ]
    if diff.divergence is None:
        count = plural(len(diff.agreeing), "activation")
        tried = diff.figures.samples if diff.figures else len(diff.tried)
        inputs = f"these {tried:,} inputs" if tried > 1 else "this input"
        return [good(f"The models agree on {inputs}: "), f"the outputs are the same, as are {count} in all."]
    at = diff.divergence.at
    ours, theirs = (
        each.name.partition(";")[0] + f" ({each.stage})" * bool(each.stage) for each in (at.a, at.b)
    )
    where = ours if ours == theirs else f"{ours} in A and {theirs} in B"
    if diff.divergence.remark:
        how = diff.divergence.remark
    elif at.distance is None:
        how = f"the shapes are {format_shape(at.a.sketch.shape)} and {format_shape(at.b.sketch.shape)}"
    elif at.distance.finite and not non_finite_text(at.distance):
        how = f"the relative error is {format_number(at.distance.rel_l2, 2)}"
    else:
        how = non_finite_text(at.distance) or f"{plural(at.distance.changed, 'value')} changed"
    return [bad("The models first differ at "), bold(where), f": {how}."]


def side_by_side(divergence: Divergence) -> Iterator[Line]:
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
        rows.append(
            [dim("steps"), *(listed((each.op or "input" for each in path), len(path)) for path in steps)]
        )
    return columns(rows, header=["", "A", "B"])


def _evidence(diff: RunDiff, is_bounded: bool) -> Iterator[tuple[str, Line]]:
    for at, made in enumerate(diff.tried):
        label = "differs on" if diff.has_fault and at == len(diff.tried) - 1 else "tried"
        yield from ((label * (not number), random_input_text(each)) for number, each in enumerate(made))
    for shared in diff.inputs:
        yield "input", _both(shared.a, shared.b, transposition(shared.permutation))
    for label, names in (("only in A", diff.only_a), ("only in B", diff.only_b)):
        if names:
            yield label, listed(names, len(names))
    if diff.divergence is None:
        if not is_bounded and (worst := max(diff.agreeing, key=lambda found: found.error, default=None)):
            error = f"relative error about {format_number(worst.error, 1)}" if worst.error else "identical"
            yield "least alike", _both(worst.a.name, worst.b.name, error)
    elif last := diff.divergence.last_agreement:
        yield "last equal", _both(last.a.name, last.b.name, transposition(last.permutation))


def _both(a: str, b: str, remark: str) -> Line:
    return [a, "" if a == b else f" and {b}", dim(f"  {remark}") if remark else ""]


def _outputs(diff: RunDiff) -> Iterator[Line]:
    def cells(each: Compared) -> list[Line]:
        found = diff.accuracy(each)
        return accuracy_cells(found) if found else list(figures(each.distance))

    def remark(each: Compared) -> Line:
        if diff.not_checked and diff.holds(each) and not each.agrees:
            return warn("may differ too much")
        if diff.holds(each):
            return dim("agrees" if each.agrees else "within the bounds")
        return warn("differs" if each.distance else "has another shape")

    rows = ([_both(each.a.name, each.b.name, ""), *cells(each), remark(each)] for each in diff.outputs)
    return columns(rows, align="<>>>", header=["output", *(ACCURACY_TITLES if diff.figures else FIGURES)])
