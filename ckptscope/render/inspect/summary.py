"""The parts of a model's summary that stand around its list of tensors."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ckptscope.analysis.inspect.entries import Entry, Totals, inner_constants
from ckptscope.model import Graph, Model, Problem, Quantization, QuantizedWeight, Role, Tensor
from ckptscope.render.layout.columns import columns, flowed, wrapped
from ckptscope.render.layout.lines import Line, bad, bold, dim, pieces, warn
from ckptscope.render.layout.numbers import format_bytes, format_shape
from ckptscope.render.layout.text import as_flags, listed, plural, shorten

_ROLE_TITLES = {
    Role.PARAMETER: "parameters",
    Role.OPTIMIZER: "optimizer state",
    Role.STATISTIC: "moving statistics",
    Role.COUNTER: "counters",
    Role.OTHER: "other",
}
_LABEL_WIDTH = len("likely outputs  ")
_MAX_PORTS = 4
_MAX_NODES_TO_RANK = 2000
"""Finding the ends of a larger graph would slow a listing down; `ckptscope graph` does it."""
_MAX_SCALES = 6
_MAX_METADATA = 8
_DEFINING = r"""
    architectures|general\.architecture num_hidden_layers|n_layers?|num_layers|depths|[^.]+\.block_count
    hidden_sizes?|n_embd|d_model|[^.]+\.embedding_length intermediate_size|d_ff|[^.]+\.feed_forward_length
    num_attention_heads|n_heads?|num_heads|[^.]+\.attention\.head_count
    num_key_value_heads|[^.]+\.attention\.head_count_kv num_(local_)?experts|[^.]+\.expert_count
    ([^.]+\.)?vocab_size max_position_embeddings|n_positions|[^.]+\.context_length image_size patch_size
"""
"""In the order shown, the keys of a config or a GGUF that say most about a model."""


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


def type_name(entry: Entry) -> str:
    return entry.scheme.scheme.partition(",")[0] if entry.scheme else entry.tensor.dtype.name


def scheme_details(weight: QuantizedWeight) -> str:
    """What `type_name` leaves out."""
    bits = f"{weight.bits:.3g} bits" if weight.bits else ""
    return ", ".join(filter(None, (bits, weight.scheme.partition(", ")[2], "adapted" * weight.is_adapted)))


def scheme_line(weight: QuantizedWeight) -> Line:
    scheme = ", ".join(filter(None, (weight.scheme.partition(",")[0], scheme_details(weight))))
    return dim(f"real values, from {scheme}; stored as {listed(weight.stored, 1)}")


def quantization_lines(quantization: Quantization | None) -> Iterator[Line]:
    if quantization is None:
        return
    along = "" if quantization.axis is None else f", with one of each along axis {quantization.axis}"
    yield dim(f"quantized: a value stands for scale * (value - zero point){along}")
    for label, numbers in (("scale", quantization.scales), ("zero point", quantization.zero_points)):
        more = (
            f" and {len(numbers) - _MAX_SCALES:,} more, which --json lists" if numbers[_MAX_SCALES:] else ""
        )
        yield [dim(f"{label} "), " ".join(f"{number:.8g}" for number in numbers[:_MAX_SCALES]), dim(more)]


def totals_table(by_role: Mapping[Role, Totals], matched: Totals | None = None) -> Iterator[Line]:
    titled = {_ROLE_TITLES[role]: totals for role, totals in by_role.items()}
    if len(by_role) > 1:
        titled["total"] = Totals.sum(by_role.values())
    if matched is not None:
        titled["matched"] = matched
    rows: list[list[Line]] = []
    for title, totals in titled.items():
        count = f"{totals.elements:,}"
        number, noun = plural(totals.tensors, "tensor").split()
        emphasised = bold(count) if title == _ROLE_TITLES[Role.PARAMETER] else count
        rows.append(
            [[dim(title), " "], emphasised, f" {format_bytes(totals.nbytes)}", f" {number}", dim(noun)]
        )
    return columns(rows, align="<>>>", gap=1) if rows else iter([dim("No stored tensors.")])


def constant_lines(model: Model, width: int) -> Iterator[Line]:
    """Some exporters keep weights in the graph's nodes, where the totals do not count them."""
    if tensors := [tensor for _, tensor in inner_constants(model)]:
        values = plural(sum(tensor.size for tensor in tensors), "more float")
        size = format_bytes(sum(tensor.nbytes for tensor in tensors))
        holders = plural(len(tensors), "constant")
        yield from wrapped(f"Nodes and subgraphs hold {values} ({size}), in {holders}.", width, dim)


def about_lines(model: Model, width: int, *, with_metadata: bool = True) -> Iterator[Line]:
    """The graph, signatures, collections and metadata, in a line or two each."""
    room = width - _LABEL_WIDTH
    if model.graph is not None:
        yield from _labelled("graph", flowed(_graph_facts(model.graph), room))
        yield from _port_lines(model, model.graph, room)
    schemes = Counter(weight.scheme.partition(",")[0] for weight in model.quantized.values())
    uses: list[Line] = [[scheme, dim(f" ({count:,})")] for scheme, count in schemes.most_common()]
    yield from _labelled("quantized", flowed(uses, room))
    yield from _labelled("signatures", flowed(model.signatures, room))
    counts: list[Line] = [[key, dim(f" ({len(items):,})")] for key, items in model.collections.items()]
    yield from _labelled("collections", flowed(counts, room))
    yield from _labelled("metadata", _metadata_lines(model.metadata if with_metadata else {}, room))


def problem_lines(problems: Iterable[Problem]) -> Iterator[Line]:
    for problem in problems:
        yield [warn("warning:") if problem.is_warning else bad("problem:"), " ", problem.message]
        if problem.hint:
            yield ["  ", dim(as_flags(problem.hint))]


def _labelled(label: str, lines: Iterable[Line]) -> Iterator[Line]:
    for at, line in enumerate(lines):
        shown = "" if at else label
        yield [dim(shown), " " * (_LABEL_WIDTH - len(shown)), *pieces(line)]


def _graph_facts(graph: Graph) -> Iterator[Line]:
    ops = {node.qualified_op for node in graph.nodes}
    yield f"{plural(len(graph.nodes), 'node')} of {plural(len(ops), 'op type')}"
    if graph.functions:
        yield plural(len(graph.functions), "function")


def _port_lines(model: Model, graph: Graph, room: int) -> Iterator[Line]:
    if len(graph.nodes) > _MAX_NODES_TO_RANK and not graph.outputs:
        return
    from ckptscope.analysis.graph.ports import likely_outputs, model_inputs

    for label, ports in (("inputs", model_inputs(graph)), ("outputs", likely_outputs(model))):
        items: list[Line] = [
            [port.name, dim("" if port.type.shape is None else f" {format_shape(port.type.shape)}")]
            for port in ports[:_MAX_PORTS]
        ]
        if len(ports) > len(items):
            items.append(dim(f"and {len(ports) - len(items):,} more"))
        is_guess = not all(port.is_declared for port in ports)
        yield from _labelled("likely outputs" if is_guess else label, flowed(items, room))


def _metadata_lines(metadata: Mapping[str, object], room: int) -> Iterator[Line]:
    """What defines a known architecture; otherwise the first entries."""
    keys = [key for pattern in _DEFINING.split() for key in metadata if re.fullmatch(pattern, key)]
    if len(keys) > 2:
        values = (metadata[key] for key in keys)
        texts = (
            ", ".join(map(str, each[:_MAX_METADATA])) if isinstance(each, list) else str(each)
            for each in values
        )
        pairs = zip((key.rpartition(".")[2] for key in keys), texts, strict=True)
        items: list[Line] = [[dim(f"{key} "), shorten(text, 40)] for key, text in pairs]
        more = [dim(f"and {len(metadata) - len(keys):,} more in --json")] * (len(metadata) > len(keys))
        yield from flowed([*items, *more], room)
        return
    shown = list(metadata.items())[:_MAX_METADATA]
    for key, value in shown:
        text = (
            f"{len(value):,} items"
            if isinstance(value, list | tuple) and value[_MAX_METADATA:]
            else str(value)
        )
        yield [key, dim(" = "), shorten(text, max(room - len(key) - 3, 20))]
    if len(metadata) > len(shown):
        yield dim(f"and {len(metadata) - len(shown):,} more, which --json lists")
