"""Why a checkpoint would not restore: the conclusion, the variables by group, and the command that helps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ckptscope.analysis.check.restore.misfits import Pair
from ckptscope.analysis.check.restore.plan import Restoration
from ckptscope.analysis.pairing.engine import Item, grouped
from ckptscope.escaping import command_line, shell_word
from ckptscope.model import Role
from ckptscope.render.layout.columns import columns, wrapped
from ckptscope.render.layout.lines import Line, bad, dim, good, sections, titled, warn
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.text import joined, listed, plural

_MAX_ROWS = 20
_NOUNS = {
    Role.PARAMETER: "weight",
    Role.OPTIMIZER: "optimizer variable",
    Role.STATISTIC: "moving statistic",
    Role.COUNTER: "counter",
    Role.OTHER: "other variable",
}


def restore_report(plan: Restoration, width: int, *, is_folded: bool = False) -> Iterator[Line]:
    most = _MAX_ROWS if is_folded else None
    sure = [pair for pair in plan.renamed if pair.doubt is None]
    mismatches = [*plan.shape_mismatches, *plan.dtype_mismatches]
    doubts = dict.fromkeys(pair.doubt for pair in plan.renamed if pair.doubt)
    return sections(
        _conclusion(plan, width),
        titled("Renamed", _rename_rows(sure, most)),
        *(
            titled(
                f"Guessed: {doubt}", _rename_rows([p for p in plan.renamed if p.doubt == doubt], most), warn
            )
            for doubt in doubts
        ),
        titled("Stored with another shape or type", _table(list(map(_mismatch_row, mismatches)), most)),
        titled("Missing from the checkpoint", _item_rows(plan.missing, plan, most)),
        titled("Unused by the graph", _item_rows(plan.unused, plan, most)),
        _advice(plan, width),
    )


def _conclusion(plan: Restoration, width: int) -> Iterator[Line]:
    if plan.ok and not plan.is_target_whole:
        return wrapped(f"{plan.checkpoint} fits the part of {plan.target} that could be read.", width)
    if plan.ok:
        unused = f"; {plural(len(plan.unused), 'stored tensor')} would go unused" if plan.unused else ""
        facts = f"all {len(plan.pairs):,} variables match" if plan.pairs[1:] else "its variable matches"
        return wrapped(f"{plan.checkpoint} restores into {plan.target}: {facts}{unused}.", width, good)
    sentence = "; ".join(_facts(plan))
    return chain(
        wrapped(f"{plan.checkpoint} does not restore into {plan.target}.", width, bad),
        wrapped(f"{sentence[0].upper()}{sentence[1:]}.", width),
    )


def _facts(plan: Restoration) -> Iterator[str]:
    misfits = {pair.wanted.name for pair in (*plan.shape_mismatches, *plan.dtype_mismatches)}
    weights = [pair for pair in plan.pairs if pair.wanted.role is Role.PARAMETER]
    total = len(weights) + sum(item.role is Role.PARAMETER for item in plan.missing)
    fitting = [pair for pair in weights if pair.wanted.name not in misfits]
    renamed = [pair for pair in fitting if pair.stored.name != pair.wanted.name and not plan.is_by_order]
    if total:
        match = (
            "every weight matches"
            if len(fitting) == total
            else f"{len(fitting):,} of {total:,} weights match"
        )
        match = match if fitting else "no weight matches"
        how = " once renamed" if len(renamed) == len(fitting) else f", {len(renamed):,} of them once renamed"
        guesses = sum(pair.doubt is not None for pair in renamed)
        yield match + (how if renamed else "") + (f" ({guesses:,} by a guess)" if guesses else "")
    if plan.renamed and not renamed:
        yield f"{_counted([pair.wanted for pair in plan.renamed])} must be renamed"
    for pairs, what in ((plan.shape_mismatches, "shape"), (plan.dtype_mismatches, "type")):
        if pairs:
            verb = "have" if pairs[1:] else "has"
            yield f"{_counted([pair.wanted for pair in pairs])} {verb} another {what}"
    if plan.missing:
        yield f"{_counted(plan.missing)} {'are' if plan.missing[1:] else 'is'} absent"
    if plan.refused:
        yield f"{plan.loader.name} refuses the {plural(len(plan.refused), 'stored tensor')} left over"
    elif plan.unused:
        yield f"{plural(len(plan.unused), 'stored tensor')} would go unused"


def _noun(item: Item) -> str:
    """`Adam slot` for `fc/W/Adam_1`."""
    if item.owner is None:
        return _NOUNS[item.role]
    word = re.sub(r"_[0-9]+$", "", item.label.rpartition("/")[2])
    return f"{word} slot" if item.name.endswith(item.label) and word[:1].isupper() else "optimizer slot"


def _counted(items: Iterable[Item]) -> str:
    return joined(plural(count, noun) for noun, count in Counter(map(_noun, items)).most_common())


def _table(rows: Sequence[Sequence[Line]], most: int | None) -> Iterator[Line]:
    yield from columns(rows[:most])
    if most is not None and len(rows) > most:
        yield dim(f"and {len(rows) - most:,} more, which --all shows")


def _rename_rows(pairs: Sequence[Pair], most: int | None) -> Iterator[Line]:
    rows: list[list[Line]] = [[a.name, dim("→"), b.name] for a, b, _ in pairs if b.owner is None]
    yield from _table(rows, most)
    yield from _slot_lines([pair.wanted for pair in pairs])


def _mismatch_row(pair: Pair) -> list[Line]:
    stored, wanted, _ = pair
    if stored.fits(wanted):
        return [wanted.name, f"needs {wanted.dtype}", f"has {stored.dtype}"]
    is_transposed = stored.shape is not None and stored.shape[::-1] == wanted.shape
    has = f"has {format_shape(stored.shape)}{', its transpose' if is_transposed else ''}"
    return [wanted.name, f"needs {format_shape(wanted.shape)}", has]


def _item_rows(items: Sequence[Item], plan: Restoration, most: int | None) -> Iterator[Line]:
    rows: list[list[Line]] = []
    for item in items:
        if item.owner is None:
            others = plan.candidates.get(item.name)
            rows.append(
                [item.name, format_shape(item.shape), dim(f"could be {listed(others, 3)}" if others else "")]
            )
    yield from _table(rows, most)
    yield from _slot_lines(items)


def _slot_lines(items: Sequence[Item]) -> Iterator[Line]:
    slots = grouped((item for item in items if item.owner is not None), _noun)
    return ([plural(len(each), noun), dim(f", such as {each[0].name}")] for noun, each in slots.items())


def _advice(plan: Restoration, width: int) -> Iterator[Line]:
    if words := plan.export_words():
        guesses = ", guesses included" if any(pair.doubt for pair in plan.renamed) else ""
        what = f"with the graph's names{guesses}" if plan.rules else "without what is left over"
        yield from _command(f"This writes a copy {what}:", words)
    for first in plan.grown[:1]:
        stored, wanted = first.resizing or (0, 0)
        fact = f"{first.wanted.name} has grown from {stored:,} to {wanted:,} rows, as when tokens are added."
        yield from wrapped(f"{fact} Restore it at the old size, and resize it afterwards.", width)
    for first in sorted(plan.new_head, key=lambda pair: -len(pair.wanted.shape or ()))[:1]:
        stored, wanted = first.resizing or (0, 0)
        fact = f"{first.wanted.name} is in a new head, with {wanted:,} outputs where {stored:,} are stored."
        yield from wrapped(fact, width)
    if headless := plan.export_words(without_head=True):
        yield from _command("This writes a copy without the head:", headless)
    if left := len(plan.missing) + len(plan.shape_mismatches) + len(plan.dtype_mismatches) - len(plan.grown):
        which = "that variable" if left == 1 else f"the {left:,} that are missing or do not fit"
        advice = (
            f"{'Then leave' if words or headless else 'Leave'} {which} out of the restore, and initialize"
        )
        how = f", with {plan.loader.partial}" if plan.loader.partial else ""
        yield from wrapped(f"{advice} {'it' if left == 1 else 'them'} instead{how}.", width)


def _command(lead: str, words: Sequence[str]) -> Iterator[Line]:
    options = [
        f"    {flag} {shell_word(value)}" for flag, value in zip(words[4::2], words[5::2], strict=True)
    ]
    *lines, last = f"  {command_line(*words[:4])}", *options
    yield from (lead, *(f"{line} \\" for line in lines), last)
