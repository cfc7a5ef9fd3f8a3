"""How much accuracy a model lost, and in which layers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ckptscope.analysis.diff.run.accuracy import GOOD_SQNR, POOR_SQNR, OutputAccuracy
from ckptscope.analysis.diff.run.layer_errors import LayerError
from ckptscope.analysis.diff.run.report import Figures, Keep
from ckptscope.escaping import shell_word
from ckptscope.render.layout.columns import columns, wrapped
from ckptscope.render.layout.lines import Line, accent, bad, bold, dim, good, indented, warn
from ckptscope.render.layout.numbers import format_number, format_share
from ckptscope.render.layout.rows import abridged
from ckptscope.render.layout.text import plural
from ckptscope.render.plots.bars import bar

ACCURACY_TITLES = ("SQNR", "top-1", "worst sample")
_MAX_COSTLIEST, _MAX_ROWS, _BAR_WIDTH = 3, 40, 12
_CLEAN_SQNR = 50
"""Where a bar begins."""
_RIVAL_DB, _MUCH_CLIPPED = 10, 0.002


def decibels(sqnr: float) -> str:
    return f"{sqnr:.1f} dB" if math.isfinite(sqnr) else "exact" if sqnr > 0 else "NaN or Inf"


def accuracy_cells(found: OutputAccuracy) -> list[Line]:
    top1 = format_share(found.agreeing_rows, found.rows) if found.rows else "-"
    return [decibels(found.noise.sqnr), top1, f"{found.worst_sample}, {decibels(found.worst_sqnr)}"]


def bounds_line(figures: Figures) -> Line:
    bounds, outputs = figures.bounds, figures.outputs.values()
    sqnr = min(each.noise.sqnr for each in outputs)
    top1 = min((each.top1 for each in outputs if each.top1 is not None), default=None)
    facts = [
        f"the SQNR is {decibels(sqnr)}" if sqnr > -math.inf else "an output has NaN, Inf or another shape"
    ]
    if bounds.min_sqnr is not None and math.isfinite(sqnr):
        least = GOOD_SQNR if figures.has_default_bounds and sqnr >= GOOD_SQNR else bounds.min_sqnr
        facts[0] += f" ({'under' if sqnr < least else 'at least'} {least:g})"
    if top1 is not None:
        wanted = bounds.min_top1
        bound = "" if wanted is None else f" ({'under' if top1 < wanted else 'at least'} {100 * wanted:g}%)"
        facts.append(f"{format_share(top1, 1)} of the top classes agree{bound}")
    lead = bad("B is too far from A") if figures.are_out_of_bounds else good("B is close to A")
    return [lead, f" on {plural(figures.samples, 'sample')}: {', and '.join(facts)}."]


def costliest_lines(figures: Figures, width: int) -> Iterator[Line]:
    """Those whose cost is near the worst one's."""
    costs = [(each, each.cost.sqnr) for each in figures.costliest if each.cost][:_MAX_COSTLIEST]
    is_harmful = costs[0][1] < GOOD_SQNR + _RIVAL_DB
    yield bold("Keep in float" if is_harmful else "No layer does much harm. The costliest")
    for layer, sqnr in (each for each in costs if each[1] <= costs[0][1] + _RIVAL_DB):
        yield ["  ", accent(_name(layer)), f"  alone it leaves the outputs at {decibels(sqnr)}"]
        yield from indented(wrapped(cause_of(layer), width - 4), 4)


def _name(layer: LayerError) -> str:
    node = layer.at.layer.node
    return node.name if node else layer.at.a.name


def cause_of(layer: LayerError) -> str:
    if layer.overflows:
        return f"It overflows: its values reach {format_number(layer.largest, 3)}."
    if layer.at.limits and (layer.clipped or 0) > _MUCH_CLIPPED:
        low, high = (format_number(each, 3) for each in layer.at.limits)
        share, largest = format_share(layer.outside, layer.count), format_number(layer.largest, 3)
        return f"Its range, {low} to {high}, is too small: values reach {largest}, and {share} are clipped."
    for each in (*layer.inputs, layer):
        if outlier := each.outlier:
            where = "its output" if each is layer else f"its input, from {_name(each)},"
            size = f"is {outlier[1]:,.0f} times the usual one"
            return f"Channel {outlier[0]} of {where} {size}, and takes up the range."
    if layer.own.sqnr < POOR_SQNR:
        return "Neither clipping nor an outlier explains so large an error. Compare its weights and settings."
    return f"Rounding its weights and values leaves its own output at {decibels(layer.own.sqnr)}."


def layer_lines(figures: Figures, width: int, *, show_all: bool) -> Iterator[Line]:
    layers = shown = figures.layers or []
    if not layers:
        yield warn("No layer of B could be matched with one of A.")
        return
    if not show_all and len(layers) > _MAX_ROWS:
        noisiest = {
            id(each)
            for each in sorted(layers, key=lambda each: (each.cost is None, each.own.sqnr))[:_MAX_ROWS]
        }
        shown = [each for each in layers if id(each) in noisiest]

    def row(layer: LayerError) -> list[Line]:
        style = bad if figures.costliest and layer is figures.costliest[0] else accent
        clipped = format_share(layer.outside, layer.count) if layer.outside else ""
        name = layer.at.a.name if show_all else abridged(layer.at.a.name, max(width - 50, 20))
        return [
            name,
            decibels(layer.so_far.sqnr),
            decibels(layer.own.sqnr),
            clipped,
            style(error_bar(layer.own.sqnr, _BAR_WIDTH)),
        ]

    yield from columns(
        map(row, shown), align="<>>><", header=("layer", "so far", "own", "clipped", "own error")
    )
    if len(shown) < len(layers):
        yield dim(f"and {plural(len(layers) - len(shown), 'cleaner layer')}, which --all lists")


def error_bar(sqnr: float, width: int) -> str:
    return bar(min(max(1 - sqnr / _CLEAN_SQNR, 0), 1), width)


def keep_lines(keep: Keep) -> Iterator[Line]:
    result = f"the worst sample {'is' if keep.sqnr == math.inf else 'has'} {decibels(keep.sqnr)}"
    yield f"With these, {result}:" if keep.is_enough else f"Even with these, {result}:"
    yield " ".join(f"--keep {shell_word(each)}" for each in keep.globs)
