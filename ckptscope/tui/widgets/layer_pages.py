"""What the pane beside the drawn graph shows. It is worked out on a thread."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ckptscope.analysis.graph.layers.flow import Flow, Layer
from ckptscope.analysis.run.report import RunReport
from ckptscope.model import Model
from ckptscope.render.graph.layers import LayerRow, format_macs, short_names, totals_of
from ckptscope.render.graph.marks import OP_STYLE
from ckptscope.render.inspect.details import brief_stats, distribution_lines
from ckptscope.render.layout.columns import flowed
from ckptscope.render.layout.lines import Line, Styled, bold, dim, sections, titled
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.rows import abridged, compact_shape
from ckptscope.render.layout.text import as_flags, plural
from ckptscope.render.run.results import random_input_text, top_in_brief, top_lines
from ckptscope.tui.widgets.report import Link, Page, Report, link_section

if TYPE_CHECKING:
    from ckptscope.analysis.diff.run.by_layer import ByLayer

_MAX_LINKS = 40


def layer_page(
    model: Model, flow: Flow, row: LayerRow, report: RunReport | None, compared: ByLayer | None, pane: Report
) -> Page:
    at = row.layers[0]
    if row.is_heading and row.repeat:
        about = f"{plural(row.repeat.times, 'block')} of {plural(row.repeat.length, 'layer')}, wired alike."
        return lambda width: [bold(row.cells[1][2:]), about, dim("Enter unfolds or folds them.")]
    layer = flow.layers[at]
    stats = report.described.get(layer.output) if report else None
    tops = [each.top for each in report.outputs if each.top] if report and layer.is_output else []
    weights = [each for name in dict.fromkeys(layer.weights) if (each := model.weights.get(name))]
    names = short_names(flow.layers)
    readers = [number for number, each in enumerate(flow.layers) if at in each.sources]

    def page(width: int) -> Iterator[Line | Link]:
        def link(name: str, about: str, view: str, target: object) -> Link:
            return Link([abridged(name, width - len(about) - 4), dim(f"  {about}")], view, target)

        def neighbours(places: list[int]) -> list[Link]:
            shown = ((names[each], flow.layers[each]) for each in places[:_MAX_LINKS])
            return [link(name, format_shape(each.shape), "graph", each.name) for name, each in shown]

        values = (
            ()
            if stats is None
            else brief_stats(stats, width)
            if pane.is_short
            else distribution_lines(stats, None, width)
        )
        ranked = [line for top in tops for line in titled("Top classes", top_lines(top))]
        ranked = list(flowed(top_in_brief(tops[0][0]), width)) if tops and pane.is_short else ranked
        errors = _error_lines(compared, at, width) if compared else ()
        own = _heading(layer, names[at], len(row.layers), width)
        yield from sections(
            *((errors, ranked, own, values) if pane.is_short else (own, errors, ranked, values))
        )
        if not at:
            yield from ("", *_model_lines(flow, report, width))
        yield from link_section(
            "Weights", [link(e.name, compact_shape(e.shape), "variables", e) for e in weights[:_MAX_LINKS]]
        )
        yield from link_section("Reads", neighbours(list(layer.sources)))
        yield from link_section("Read by", neighbours(readers))
        yield from link_section(
            "Nodes", [link(e.name, e.op, "nodes", e.output or e.name) for e in layer.steps[:_MAX_LINKS]]
        )

    return page


def _heading(layer: Layer, name: str, count: int, width: int) -> Iterator[Line]:
    facts: list[Line] = [Styled(layer.op, OP_STYLE), format_shape(layer.shape)]
    facts += [plural(layer.parameters, "parameter")] * bool(layer.parameters)
    facts += [f"{format_macs(layer.macs)} MACs"] if layer.macs else []
    facts += [dim(f"the first of {count}, which its row covers")] * (count > 1)
    yield bold(name)
    yield from flowed(facts, width, " ")


def _model_lines(flow: Flow, report: RunReport | None, width: int) -> Iterator[Line]:
    yield from flowed(totals_of(flow), width)
    random = ("random  " + random_input_text(each) for each in report.random_inputs) if report else ()
    yield from map(dim, (*map(as_flags, (*flow.notes, *(report.notes if report else ()))), *random))


def _error_lines(compared: ByLayer, at: int, width: int) -> Iterator[Line]:
    from ckptscope.render.diff.accuracy import cause_of, decibels
    from ckptscope.render.diff.run import USE_DATA, run_conclusion, side_by_side

    diff = compared.diff
    is_bounded = diff.figures is not None and diff.figures.bounds.are_given
    if at == compared.first or (compared.first is None and not at):
        yield run_conclusion(diff)
        yield from map(
            dim, (*[USE_DATA] * bool(is_bounded and diff.random_inputs), *map(as_flags, diff.notes))
        )
    for each in compared.errors.get(at, ()):
        yield [dim("SQNR so far "), decibels(each.so_far.sqnr), dim(", its own "), decibels(each.own.sqnr)]
        if each.cost and is_bounded:
            yield f"Alone it leaves the outputs at {decibels(each.cost.sqnr)}. {cause_of(each)}"
        yield dim(f"at {each.at.a.name} in A and {each.at.b.name} in B")
    if at == compared.first and diff.divergence and not is_bounded:
        yield from ("", *side_by_side(diff.divergence))
