"""What differs between the weights of two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ckptscope.analysis.diff.pairs import Pair, Status
from ckptscope.analysis.diff.unpaired import Unpaired
from ckptscope.analysis.diff.weights import WeightsDiff
from ckptscope.analysis.inspect.entries import Entry
from ckptscope.analysis.inspect.scopes import Scope, scope_tree
from ckptscope.analysis.pairing.axes import Permutation, identity, ways_to
from ckptscope.analysis.pairing.engine import grouped
from ckptscope.analysis.pairing.side import is_weight
from ckptscope.analysis.stats.distance import Distance
from ckptscope.model import Model, Role
from ckptscope.model.names import plain_name
from ckptscope.render.diff.graph import graph_diff_lines, graph_phrase
from ckptscope.render.inspect.summary import type_name
from ckptscope.render.layout.columns import columns, fields, flowed
from ckptscope.render.layout.lines import (
    Line,
    Piece,
    accent,
    bad,
    bold,
    dim,
    good,
    indented,
    line_width,
    pieces,
    sections,
    titled,
    warn,
)
from ckptscope.render.layout.numbers import digits_to_resolve, format_number, format_shape
from ckptscope.render.layout.text import joined, listed, plural, unchecked_phrase

FIGURES = ("max abs", "rel L2", "cosine")
_DIGITS = 3
_MAX_LISTED, _TOP = 40, 10
_CAVEATS = {Status.CLOSE: "only within the tolerance", Status.FOLDED: "with a batch normalization folded in"}
_IGNORED_KINDS = {Role.OPTIMIZER: "optimizer state", Role.COUNTER: "counters"}


def diff_lines(
    diff: WeightsDiff, width: int, *, is_fitted: bool = False, top: int | None = None, show_all: bool = False
) -> Iterator[Line]:
    """`is_fitted` is for a terminal: where the table is too wide, names in B go below those in A.

    Of many pairs, or with `top`, only the largest differences are listed.
    """
    is_whole = show_all or (top is None and len(diff.pairs) <= _MAX_LISTED)
    room = width if is_fitted else None
    is_graph_explained = diff.other_ops is not None and not show_all
    return sections(
        [conclusion(diff), *map(dim, _advice(diff))],
        model_lines(diff.a, diff.b),
        titled("Settings", columns([key, f"{a} in A", f"{b} in B"] for key, a, b in diff.settings)),
        _tree(diff.pairs, room) if is_whole else _largest(diff, top or _TOP, room),
        _unpaired_lines("A", diff.only_a, width, is_whole),
        _unpaired_lines("B", diff.only_b, width, is_whole),
        graph_diff_lines(diff.graph) if diff.graph and not is_graph_explained else (),
    )


def model_lines(a: Model, b: Model) -> Iterator[Line]:
    def about(model: Model) -> Line:
        return [model.path, dim(f"  {model.format}" + ("" if model.step is None else f", step {model.step}"))]

    return fields([("A", about(a)), ("B", about(b))])


def conclusion(diff: WeightsDiff) -> Line:
    if diff.equal:
        return _agreement(diff)
    if diff.faithful:
        return _faithful(diff)
    if not diff.is_unexplained:
        but = "; the other differences are those of a conversion" if diff.is_different else ""
        return [warn("The comparison is incomplete: "), f"{unchecked_phrase(diff.not_checked)}{but}."]
    findings = [*_findings(diff), *([unchecked_phrase(diff.not_checked)] if diff.not_checked else [])]
    if diff.pairs and all(pair.equal for pair in diff.pairs):
        findings.append(
            f"the {plural(len(diff.pairs), 'paired tensor')} {_agreeing(len(diff.pairs), 'is')} equal"
        )
    rest = "; ".join(findings[1:])
    return [bad("The models differ: "), findings[0], f". Also, {rest}." if rest else "."]


def _agreement(diff: WeightsDiff) -> Line:
    count = sum(pair.equal for pair in diff.pairs)
    if not count:
        return [good("The graphs are the same. "), "There are no stored values to compare."]
    statuses = Counter(pair.status for pair in diff.pairs)
    caveats = [
        caveat if statuses[status] == count else f"{statuses[status]:,} of them {caveat}"
        for status, caveat in _CAVEATS.items()
        if statuses[status]
    ]
    how = ", ".join(["equal", *caveats]) if caveats else "identical"
    tensors = "the 1 tensor is" if count == 1 else f"all {count:,} tensors are"
    if diff.has_whole_graphs:
        return [good("The models match: "), f"{tensors} {how} and the graphs are the same."]
    return [good("The weights match: "), f"{tensors} {how}."]


def _narrowing(diff: WeightsDiff) -> tuple[str, str]:
    """Which model is the narrower, and how: `quantized to Q4_K and Q6_K`."""
    sizes: dict[Status, Counter[str]] = {Status.QUANTIZED: Counter(), Status.ROUNDED: Counter()}
    votes = Counter({"B": 0})
    for pair in sorted((each for each in diff.pairs if each.status in sizes), key=lambda p: -p.a.tensor.size):
        label, entry = min(("B", pair.b), ("A", pair.a), key=lambda each: _bits(each[1]))
        votes[label] += entry.tensor.size
        if not (entry.scheme and entry.scheme.bits >= 32 and sizes[pair.status]):  # As biases are.
            sizes[pair.status][type_name(entry)] += entry.tensor.size
    ways = [
        f"{how} to {joined(name for name, _ in each.most_common())}" for how, each in sizes.items() if each
    ]
    if any(pair.status is Status.ADJUSTED for pair in diff.pairs):
        ways.append("with factors or offsets worked in")
    is_folded = any(pair.status is Status.FOLDED for pair in diff.pairs)
    otherwise = "with its batch normalizations folded in" if is_folded else "with what quantization adds"
    return votes.most_common(1)[0][0], ", and ".join(ways) or otherwise


def _bits(entry: Entry) -> float:
    return min(entry.scheme.bits, 15) if entry.scheme else entry.tensor.dtype.bits


def _faithful(diff: WeightsDiff) -> Line:
    (narrower, how), worst = _narrowing(diff), diff.worst
    lead = (good if diff.passes else warn)(f"{narrower} is {'A' if narrower == 'B' else 'B'}, {how}")
    if worst is None or worst.status is Status.ADJUSTED:
        return [lead, "."]
    name = (worst.b if narrower == "B" else worst.a).name
    return [lead, f"; the worst is {name}, at {_percent(worst)}."]


def _percent(pair: Pair) -> str:
    return f"{format_number(100 * (pair.rel_l2 or 0), 2)}%"


def _agreeing(count: int, verb: str) -> str:
    """The form of a verb that goes with the count."""
    return verb if count == 1 else {"is": "are", "has": "have"}.get(verb, verb.removesuffix("s"))


def _findings(diff: WeightsDiff) -> Iterator[str]:
    groups = grouped(diff.pairs, lambda pair: pair.status)
    for status, verb, rest in (
        (Status.NON_FINITE, "became", "NaN or Inf"),
        (Status.TRANSPOSED, "is", "stored the wrong way round"),
        (Status.MISPLACED, "is", "in another tensor's place"),
        (Status.SHAPE, "has", "another shape"),
        (Status.REORDERED, "has", "the same values in another order"),
        (Status.RESCALED, "has", "other scales or zero points"),
    ):
        if pairs := groups.get(status):
            subject = joined(map(_brief, pairs)) if len(pairs) < 3 else plural(len(pairs), "tensor")
            yield f"{subject} {_agreeing(len(pairs), verb)} {rest}"
    changed = groups.get(Status.CHANGED, [])
    # A step counter that moved is the least of the news.
    remarks = [_change_phrase(changed, len(diff.pairs)), _one_sided_phrase(diff)]
    yield from filter(None, remarks if any(is_weight(pair.a) for pair in changed) else remarks[::-1])
    if diff.settings:
        keys = listed((each.key for each in diff.settings), 3)
        yield f"the settings {keys} differ" if diff.settings[1:] else f"the setting {keys} differs"
    if (ops := diff.other_ops) and not diff.has_faithful_graphs:
        sides = (("A", ops.only_a), ("B", ops.only_b))
        yield "; ".join(
            f"a {listed(dict.fromkeys(own), 3)} in {label} has no counterpart" for label, own in sides if own
        )
    elif diff.graph and not diff.has_faithful_graphs:
        yield graph_phrase(diff.graph)
    if count := sum(pair.faithful and not pair.equal for pair in diff.pairs):
        verb, _, rest = f"is only {_narrowing(diff)[1]}".replace("is only with", "has only").partition(" ")
        yield f"{plural(count, 'tensor')} {_agreeing(count, verb)} {rest}"


def _brief(pair: Pair) -> str:
    """TFLite's converter joins the names of all that it fused."""
    first, _, rest = pair.a.name.partition(";")
    return f"{first};…" if rest else first


def _change_phrase(changed: Sequence[Pair], total: int) -> str:
    if len(changed) < 2:
        return f"{_brief(changed[0])} changed" if changed else ""
    most = max(changed, key=_movement)
    return f"{len(changed):,} of {plural(total, 'tensor')} changed, {_brief(most)} the most"


def _one_sided_phrase(diff: WeightsDiff) -> str:
    in_a, in_b = (
        sum(item.matters and not item.is_of_narrowing for item in items)
        for items in (diff.only_a, diff.only_b)
    )
    if not (count := in_a or in_b):
        return ""
    phrase = f"{plural(count, 'tensor')} {_agreeing(count, 'is')} only in {'A' if in_a else 'B'}"
    return f"{phrase} and {in_b:,} only in B" if in_a and in_b else phrase


def _movement(pair: Pair) -> tuple[bool, bool, float]:
    """Weights come first, and of those the ones that were not zero, from which any step is infinitely far."""
    distance = pair.distance or Distance()
    return is_weight(pair.a), bool(distance.squares_a), distance.rel_l2 or 0.0


def _advice(diff: WeightsDiff) -> Iterator[str]:
    both_have_unpaired = all(any(item.matters for item in items) for items in (diff.only_a, diff.only_b))
    has_unpaired = any(item.matters for item in (*diff.only_a, *diff.only_b))
    is_transposed = any(
        p.status is Status.SHAPE and ways_to(p.a.tensor.shape, p.b.tensor.shape) for p in diff.pairs
    )
    if diff.pairing == "name" and (both_have_unpaired or is_transposed):
        yield "--pair auto pairs tensors by their content, under other names and through transposes."
    elif diff.faithful and not diff.passes:
        yield "--faithful accepts what a change of layout, rounding or quantization explains."
    elif (
        has_unpaired
        and not diff.faithful
        and diff.a.graph
        and diff.b.graph
        and not diff.a.shares_format(diff.b)
    ):
        yield "Converters fold some layers into others; --run tells whether the models compute the same."
    elif diff.passes and diff.a.graph and diff.b.graph and not (diff.equal and diff.has_whole_graphs):
        yield "--run tells whether the graphs compute the same with them."


def _largest(diff: WeightsDiff, count: int, width: int | None) -> Iterator[Line]:
    shown, differing = diff.differences[:count], len(diff.differences)
    yield from _table(shown, [_row(pair, "") for pair in shown], width)
    rest = {"smaller difference": differing - len(shown), "equal tensor": len(diff.pairs) - differing}
    if parts := [plural(number, noun) for noun, number in rest.items() if number]:
        yield dim(f"{'and ' * bool(shown)}{joined(parts)}, which --all lists")


def _tree(pairs: Sequence[Pair], width: int | None) -> Iterator[Line]:
    by_key = grouped(pairs, lambda pair: pair.a.tensor.name)
    root = scope_tree([group[0].a for group in by_key.values()])
    return _table(pairs, list(_rows(root, by_key, "")), width)


def _table(pairs: Sequence[Pair], rows: list[list[Line]], width: int | None) -> Iterator[Line]:
    if not pairs:
        return
    header = ["name", "in B" if any(map(_is_renamed, pairs)) else "", "shape", *FIGURES]
    lines = list(columns(rows, align="<<<>>>", header=header))
    if width is None or not header[1] or max(map(line_width, lines)) <= width:
        yield from lines
        return
    lines = list(columns(([row[0], *row[2:]] for row in rows), align="<<>>>", header=header[:1] + header[2:]))
    yield lines[0]
    for (name, other, *_), line in zip(rows, lines[1:], strict=True):
        yield line
        if other:
            yield [pieces(name)[0], dim("  in B: "), *pieces(other)]


def _is_renamed(pair: Pair) -> bool:
    return plain_name(pair.a.name) != plain_name(pair.b.name)


def _rows(scope: Scope, by_key: Mapping[str, list[Pair]], indent: str) -> Iterator[list[Line]]:
    """A scope of which there is no more to say than that it is identical takes one row."""
    for child in scope.children:
        if not isinstance(child, Scope):
            for entry in (child.entry, *child.slots):
                for pair in by_key[entry.tensor.name]:
                    yield _row(pair, indent if entry is child.entry else f"{indent}  ")
            continue
        pairs = [pair for entry in child.entries() for pair in by_key[entry.tensor.name]]
        name: Line = [indent, bold(child.name)]
        if all(p.status is Status.IDENTICAL and not _is_renamed(p) and not _how_stored(p) for p in pairs):
            yield [name, "", "", "", "", "", dim(f"identical, {plural(len(pairs), 'tensor')}")]
            continue
        total, differing = Distance(), sum(not pair.equal for pair in pairs)
        for pair in pairs:
            if pair.distance is not None and is_weight(pair.a):
                total.extend(pair.distance)
        yield [
            name,
            "",
            "",
            *figures(total),
            dim(f"{differing:,} of {len(pairs):,} differ") if differing else "",
        ]
        yield from _rows(child, by_key, f"{indent}  ")


def _row(pair: Pair, indent: str) -> list[Line]:
    remarks: list[Piece] = []
    for remark in (pair_remark(pair), *map(dim, _how_stored(pair))):
        remarks += [", " if remarks else "", remark]
    other = accent(pair.b.name) if _is_renamed(pair) else ""
    return [[indent, pair.a.name], other, format_shape(pair.a.tensor.shape), *figures(pair.distance), remarks]


def figures(distance: Distance | None) -> list[Line]:
    """The columns `FIGURES`, which are empty where nothing differs."""
    if distance is None or not distance.largest:
        return ["", "", ""]
    cosine = distance.cosine
    digits = min(digits_to_resolve(1, 1 - (cosine or 0), least=_DIGITS), 7)
    return [
        format_number(distance.max_abs, _DIGITS),
        format_number(distance.rel_l2, _DIGITS),
        format_number(cosine, digits),
    ]


def pair_remark(pair: Pair) -> Piece:
    """What there is to say of a pair, beside its figures."""
    distance = pair.distance or Distance()
    match pair.status:
        case Status.UNREADABLE:
            return bad(f"unreadable: {pair.error.summary if pair.error else ''}")
        case Status.NON_FINITE:
            return bad(non_finite_text(distance))
        case Status.TRANSPOSED:
            rule = f"{pair.used_by} expects it" if pair.used_by else "the other matrices are"
            found, expected = (
                transposition(way, "untransposed") for way in (pair.permutation, pair.expected)
            )
            return bad(f"matches {found}, but {rule} {expected}")
        case Status.MISPLACED:
            why = f"{pair.used_by} uses it in another place" if pair.used_by else "not in its place"
            return bad(f"matches, but {why}")
        case Status.SHAPE:
            return warn(f"{format_shape(pair.b.tensor.shape)} in B")
        case Status.REORDERED:
            return warn("the same values in another order")
        case Status.RESCALED:
            return warn("the same integers, with other scales or zero points")
        case Status.CHANGED:
            is_sparse = distance.changed < distance.count / 2 or not distance.finite
            count = f"{distance.changed:,} of {plural(distance.count, 'value')} changed"
            return warn(non_finite_text(distance) or (count if is_sparse else "changed"))
        case Status.FOLDED | Status.ADJUSTED:
            return dim("equal")
        case Status.QUANTIZED:
            return warn("quantized")
        case Status.ROUNDED:
            return warn("rounded")
    return dim("identical" if pair.status is Status.IDENTICAL else "within tolerance")


def non_finite_text(distance: Distance) -> str:
    counts = {"NaN": distance.became_nan, "Inf": distance.became_inf, "finite": distance.became_finite}
    return ", ".join(f"{plural(count, 'value')} became {what}" for what, count in counts.items() if count)


def transposition(permutation: Permutation | None, otherwise: str = "") -> str:
    """`otherwise` is for axes that keep their order."""
    if not permutation or permutation == identity(len(permutation)):
        return otherwise
    return "transposed" if len(permutation) == 2 else f"transposed {format_shape(permutation)}"


def _how_stored(pair: Pair) -> list[str]:
    ours, theirs = pair.a.tensor, pair.b.tensor
    remarks = [
        pair.change,
        "" if pair.status is Status.TRANSPOSED else transposition(pair.permutation),
        f"{format_shape(theirs.shape)} in B"
        if pair.permutation is not None and ours.ndim != theirs.ndim
        else "",
        " to ".join(dtypes)
        if len(
            dtypes := dict.fromkeys(
                type_name(e) if e.scheme else str(e.stored_dtype) for e in (pair.a, pair.b)
            )
        )
        > 1
        else "",
        "paired by its place" if pair.by == "position" and not pair.equal else "",
    ]
    return list(filter(None, remarks))


def _unpaired_lines(label: str, items: Sequence[Unpaired], width: int, is_whole: bool) -> Iterator[Line]:
    """Unless `is_whole`, what makes no difference is only counted."""
    kinds = grouped(items, _kind)
    weights = [item.entry for item in kinds.pop("", ())]
    if items:
        yield bold(f"Only in {label}")
    rows = ([entry.name, str(entry.stored_dtype), format_shape(entry.tensor.shape)] for entry in weights)
    yield from indented(columns(rows))
    for kind, own in kinds.items():
        yield dim(f"  {kind} ({len(own):,})" + ("" if own[0].matters else ", no difference between formats"))
        if is_whole or (own[0].matters and not own[0].is_of_narrowing):
            yield from indented(flowed((item.entry.name for item in own), width - 4), 4)


def _kind(item: Unpaired) -> str:
    """Empty for a weight that makes the models differ."""
    if item.is_folded:
        return "folded normalizations and biases"
    if item.is_neutral:
        return "zero biases and unit scales"
    is_missed = item.matters and is_weight(item.entry) and not item.is_of_narrowing
    return "" if is_missed else _IGNORED_KINDS.get(item.entry.role, "constants")
