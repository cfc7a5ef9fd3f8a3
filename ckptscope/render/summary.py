"""The parts of a model's summary that stand around its list of tensors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ckptscope.analysis.summary import Totals
from ckptscope.model import Graph, Model, Problem, Role, Tensor
from ckptscope.render.columns import columns, flowed
from ckptscope.render.lines import Line, bad, bold, dim, pieces, warn
from ckptscope.render.numbers import format_bytes, format_shape
from ckptscope.render.text import plural, shorten

_ROLE_TITLES = {
    Role.PARAMETER: "parameters",
    Role.OPTIMIZER: "optimizer state",
    Role.STATISTIC: "moving statistics",
    Role.COUNTER: "counters",
    Role.OTHER: "other",
}
_LABEL_WIDTH = len("collections  ")
_MOST_OPS = 4
_MOST_METADATA = 8


def heading(model: Model) -> Iterator[Line]:
    facts = [model.format]
    if model.producer:
        facts.append(model.producer)
    if model.step is not None:
        facts.append(f"step {model.step}")
    if model.global_step not in (None, model.step):
        facts.append(f"stored global step {model.global_step}")
    yield bold(model.path)
    yield ", ".join(facts)


def tensor_heading(tensor: Tensor) -> Line:
    facts = f"  {tensor.dtype}  {format_shape(tensor.shape)}"
    return [bold(tensor.name), facts, dim(f"  {format_bytes(tensor.nbytes)}")]


def totals_table(by_role: Mapping[Role, Totals], matched: Totals | None = None) -> Iterator[Line]:
    titled = {_ROLE_TITLES[role]: totals for role, totals in by_role.items()}
    if len(by_role) > 1:
        titled["total"] = Totals()
        for totals in by_role.values():
            titled["total"].add(totals)
    if matched is not None:
        titled["matched"] = matched
    rows: list[list[Line]] = []
    for title, totals in titled.items():
        count = f"{totals.elements:,}"
        number, noun = plural(totals.tensors, "tensor").split()
        emphasised = bold(count) if title == _ROLE_TITLES[Role.PARAMETER] else count
        rows.append([dim(title), emphasised, format_bytes(totals.nbytes), [number, dim(f" {noun:<7}")]])
    if not rows:
        return iter([dim("No stored tensors.")])
    return (_trimmed(line) for line in columns(rows, align="<>>>"))


def _trimmed(line: Line) -> Line:
    *head, last = pieces(line)
    return [*head, last.rstrip() if isinstance(last, str) else last._replace(text=last.text.rstrip())]


def about_lines(model: Model, width: int) -> Iterator[Line]:
    """The graph, signatures, collections and metadata, in a line or two each."""
    room = width - _LABEL_WIDTH
    if model.graph is not None:
        yield from _labelled("graph", flowed(_graph_facts(model.graph), room))
    yield from _labelled("signatures", flowed(model.signatures, room))
    counts: list[Line] = [[key, dim(f" ({len(items):,})")] for key, items in model.collections.items()]
    yield from _labelled("collections", flowed(counts, room))
    yield from _labelled("metadata", _metadata_lines(model.metadata, room))


def problem_lines(problems: Iterable[Problem]) -> Iterator[Line]:
    for problem in problems:
        yield [warn("warning:") if problem.is_warning else bad("problem:"), " ", problem.message]
        if problem.hint:
            yield ["  ", dim(problem.hint)]


def _labelled(label: str, lines: Iterable[Line]) -> Iterator[Line]:
    for at, line in enumerate(lines):
        yield [dim(("" if at else label).ljust(_LABEL_WIDTH)), *pieces(line)]


def _graph_facts(graph: Graph) -> Iterator[Line]:
    ops = Counter(node.op for node in graph.nodes)
    yield f"{plural(len(graph.nodes), 'node')} of {plural(len(ops), 'op type')}"
    if graph.functions:
        yield plural(len(graph.functions), "function")


def _metadata_lines(metadata: Mapping[str, object], room: int) -> Iterator[Line]:
    shown = list(metadata.items())[:_MOST_METADATA]
    for key, value in shown:
        is_long = isinstance(value, list | tuple) and len(value) > _MOST_METADATA
        text = f"{len(value):,} items" if is_long and isinstance(value, list | tuple) else str(value)
        yield [key, dim(" = "), shorten(text, max(room - len(key) - 3, 20))]
    if len(metadata) > len(shown):
        yield dim(f"and {len(metadata) - len(shown):,} more, which --json lists")
