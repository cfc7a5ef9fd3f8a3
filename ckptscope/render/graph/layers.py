"""A model's layers as a table, with their edges beside it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ckptscope.analysis.graph.layers.flow import Flow, Layer
from ckptscope.analysis.graph.layers.repeats import Repeat
from ckptscope.render.graph.lanes import draw_lanes
from ckptscope.render.layout.columns import columns, flowed
from ckptscope.render.layout.lines import Line, accent, bold, line_width
from ckptscope.render.layout.numbers import format_bytes, format_count, format_shape
from ckptscope.render.layout.rows import abridged
from ckptscope.render.layout.text import plural

HEADER = ("", "layer", "op", "output", "params", "MACs")
_CALL = re.compile(r"(Stateful)?PartitionedCall(_[0-9]+)?/|serving_default_")
_SHORT_OPS = {
    r"(Fused)?Batch_?Norm\w*": "BN",
    r"Layer_?Norm\w*": "LayerNorm",
    r"Depthwise_?Conv\w*": "DwConv",
    r"Average": "Avg",
    r"(?<=Pool)ing": "",
    r"scaled_dot_product_": "",
    r"\.(Tensor|Scalar|int|dim|input)\w*|(?<=[a-z])V[23]$|(?<=[a-z])_$": "",
}
_MIN_NAME_WIDTH, _MIN_OP_WIDTH = 18, 16
_MAX_DROPPED = 16


class LayerRow(NamedTuple):
    layers: range
    """Those that it stands for: all of a repeat, or one from each of its blocks, or just one."""
    repeat: Repeat | None
    """The one that it heads or is in."""
    is_heading: bool
    cells: list[str]
    """Under `HEADER`."""


def layer_rows(flow: Flow, repeats: Sequence[Repeat], unfolded: Container[Repeat] = ()) -> list[LayerRow]:
    """Each of the `repeats` has a heading with its totals, and shows one block unless it is `unfolded`."""
    layers, starts = flow.layers, {each.start: each for each in repeats}
    folded, stands_for = [each for each in repeats if each not in unfolded], list(range(len(layers)))
    for start, length, times in folded:
        stands_for[start : start + length * times] = stands_for[start : start + length] * times
    shown = {at: row for row, at in enumerate(dict.fromkeys(stands_for))}
    lasting = {
        shown[stands_for[source]]: shown[start + length - 1]
        for start, length, _ in folded
        for layer in layers[start + length : start + 2 * length]
        for source in layer.sources
        if source < start
    }
    lanes = draw_lanes([[shown[stands_for[each]] for each in layers[at].sources] for at in shown], lasting)
    names, rows, within, repeat = short_names(layers), list[LayerRow](), "", None
    for at, drawn in zip(shown, lanes, strict=True):
        repeat = starts.get(at) or (repeat if repeat and at < repeat.stop else None)
        layer, name, own = layers[at], names[at], range(at, at + 1)
        if repeat and at == repeat.start:
            title, within = _title(
                names[at : at + repeat.length], names[repeat.stop - repeat.length : repeat.stop]
            )
            cells = [drawn.above, title, f"{repeat.times} times:", "", *_costs(layers[at : repeat.stop])]
            rows.append(LayerRow(range(at, repeat.stop), repeat, True, cells))
        if repeat and repeat not in unfolded:
            name = f"{name}/".removeprefix(within)[:-1] or layer.op.split()[0].lower()
            own = range(at, repeat.stop, repeat.length)
        ops = "+".join(map(_short_op, layer.op.split(" + ")))
        ops, shape = "BatchNorm" if ops == "BN" else ops, format_shape(layer.shape).replace(" ", "")
        cells = [drawn.row, "  " * bool(repeat) + name, ops, shape, *_costs([layer])]
        rows.append(LayerRow(own, repeat, False, cells))
    return rows


def layer_lines(flow: Flow, width: int, *, folds: bool = True) -> Iterator[Line]:
    """With `folds`, a block that is repeated is shown once, under a row with the totals of all."""
    rows = layer_rows(flow, flow.repeats if folds else ())
    table: Iterator[list[Line]] = (
        [accent(lanes), *(bold(each) if row.is_heading else each for each in rest)]
        for row, (lanes, *rest) in zip(rows, fitted([row.cells for row in rows], width), strict=True)
    )
    yield from columns(table, align="<<<<>>", header=HEADER)
    yield ""
    yield from flowed(map(bold, totals_of(flow)), width)


def totals_of(flow: Flow) -> list[str]:
    totals = [
        plural(sum(bool(each.sources) for each in flow.layers), "layer"),
        plural(flow.parameters, "parameter"),
    ]
    if flow.macs is not None and flow.peak_bytes is not None:
        totals += [
            f"{format_macs(flow.macs)} MACs",
            f"{format_bytes(flow.peak_bytes)} of activations at the peak",
        ]
    return totals


def format_macs(count: int) -> str:
    return format_count(count).replace("B", "G")


def _shortened(names: Sequence[str], width: int) -> list[str]:
    """A name that is too long loses the scopes that tell no rows apart, the commonest first."""
    parts = [name.lstrip().split("/") for name in names]
    counts = Counter(part for each in parts for part in {*each} if not re.search("[0-9]", part))

    def joined(split: Sequence[Sequence[str]]) -> list[str]:
        return [
            " " * (len(name) - len(name.lstrip())) + "/".join(each)
            for name, each in zip(names, split, strict=True)
        ]

    for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:_MAX_DROPPED]:
        fewer = [
            [part for part in each if part != word or len(name) <= width] or each
            for name, each in zip(joined(parts), parts, strict=True)
        ]
        if count > 1 and len({*joined(fewer)}) == len({*joined(parts)}):
            parts = fewer
    return joined(parts)


def _costs(layers: Sequence[Layer]) -> list[str]:
    parameters, macs = sum(each.parameters for each in layers), sum(each.macs or 0 for each in layers)
    is_known = all(each.macs is not None for each in layers)
    return [
        format_count(parameters) if parameters else "",
        (format_macs(macs) if macs else "") if is_known else "?",
    ]


def _short_op(op: str) -> str:
    for pattern, short in _SHORT_OPS.items():
        op = re.sub(pattern, short, op, flags=re.IGNORECASE)
    return op


def short_names(layers: Sequence[Layer]) -> list[str]:
    """Without the scopes that all share, and without a last part that only repeats the op."""
    names = []
    for layer in layers:
        name = _CALL.sub("", layer.title).strip("/").removesuffix(":0")
        scope, _, last = name.rpartition("/")
        words = {re.sub("[^a-z]", "", op.lower())[:4] for op in (*layer.op.split(" + "), "ReduceMean", "Pow")}
        is_op = re.sub("[^a-z]", "", last.lower())[:4] in words and not re.fullmatch(r"[a-z]+[0-9]+", last)
        name = scope if scope and is_op and (last[:1].isupper() or layer.op.islower()) else name
        # PyTorch's exporter writes `layer1/layer1.0`.
        names.append(re.sub(r"(^|/)([^/]+)/(?=\2\.)", r"\1", name))
    inner = [name for name, layer in zip(names, layers, strict=True) if layer.sources and "/" in name]
    is_general = len(inner) > 1 and 2 * len(inner) > sum(bool(layer.sources) for layer in layers)
    shared = _shared_scope(inner) if is_general else ""
    return [name.removeprefix(shared) for name in names]


def _shared_scope(names: Sequence[str], *, whole: bool = False) -> str:
    """Unless it is wanted `whole`, without the name of a list whose numbers follow."""
    start = os.path.commonprefix(names)  # noqa: RUF071 - These are no paths.
    scope = start[: start.rfind("/") + 1]
    is_numbered = not whole and scope and all(name[len(scope) :][:1].isdigit() for name in names)
    return scope[: scope.rfind("/", 0, -1) + 1] if is_numbered else scope


def _title(first: Sequence[str], last: Sequence[str]) -> tuple[str, str]:
    """`layer.{0..5}`, and the scope that the first block's names are in."""
    scope = _shared_scope([f"{name}/" for name in first if "/" in name] or [""], whole=True)
    ours, theirs = (re.split("([0-9]+)", each) for each in (scope or first[0], last[0]))
    differing = next((at for at, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), 0)
    if not (differing % 2 and scope):
        return "block", ""
    rest = "".join(ours[differing + 1 :]).partition("/")[0]
    before = "".join(ours[:differing])
    return f"{before}{{{ours[differing]}..{theirs[differing]}}}{rest}", f"{before}{ours[differing]}{rest}/"


def fitted(rows: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    """Names and ops lose their middles where the table would be too wide."""
    widths = [max(map(line_width, column)) for column in zip(*rows, HEADER, strict=False)]
    room = width - sum(widths) - 2 * (len(widths) - 1) + widths[1] + widths[2]
    of_op = min(widths[2], max(room - widths[1], min(_MIN_OP_WIDTH, room - _MIN_NAME_WIDTH), room * 2 // 5))
    of_name = max(room - of_op, _MIN_NAME_WIDTH)
    names = _shortened([row[1] for row in rows], of_name)
    return [
        [lanes, abridged(name, of_name), abridged(op, of_op), *rest]
        for name, (lanes, _, op, *rest) in zip(names, rows, strict=True)
    ]
