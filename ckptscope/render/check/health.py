"""A check's verdict in a sentence, and then each fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.pickles import Pickles
from ckptscope.analysis.check.report import Health
from ckptscope.render.layout.columns import columns, wrapped
from ckptscope.render.layout.lines import Line, Piece, bad, dim, good, indented, sections, warn
from ckptscope.render.layout.numbers import format_bytes
from ckptscope.render.layout.text import as_flags, joined, listed, plural, unchecked_phrase

_FAULTS = (
    ("lost", "cannot be read", "cannot be read"),
    ("checksum", "fails its checksum", "fail their checksum"),
    ("nan", "has NaN", "have NaN"),
    ("inf", "has Inf", "have Inf"),
    ("negative-variance", "has a negative variance", "have a negative variance"),
)
"""Each kind, with what to say of one tensor and of several."""
_MODEL_FAULTS = {
    "unsafe-pickle": "a pickle in it runs code or touches the system when loaded",
    "empty": "its weights are empty",
    "config": "its weights contradict its config",
    "invalid-graph": "its graph is invalid",
    "type-conflict": "the types in its graph clash",
    "graph-mismatch": "its graph does not fit its tensors",
}


def health_report(health: Health, width: int) -> Iterator[Line]:
    faults = [each for each in health.findings if not each.is_warning]
    warnings = [each for each in health.findings if each.is_warning]
    head = chain(
        wrapped(
            _verdict(health, faults, warnings), width, bad if faults else warn if health.not_checked else good
        ),
        *(wrapped(sentence, width, dim) for sentence in _evidence(health)),
    )
    return sections(
        head,
        _findings(faults, bad("problem:")),
        _findings(warnings, warn("warning:")),
        _not_checked(health),
        _imports(health.pickles, width),
    )


def short_verdict(health: Health) -> Piece:
    faults = sum(not each.is_warning and each.cause is None for each in health.findings)
    warnings = sum(each.is_warning and each.cause is None for each in health.findings)
    if health.has_fault:
        return bad(f"not sound: {plural(faults or 1, 'problem')}")
    if health.not_checked:
        return warn("could not tell whether it is sound")
    return warn(f"no fault found, but {plural(warnings, 'warning')}") if warnings else good("no fault found")


def _not_checked(health: Health) -> Iterator[Line]:
    """What neither a warning nor the verdict's sentence tells."""
    told = {text for each in health.findings for text in (each.tensor, each.message)}
    if health.is_damaged or len(health.not_checked) > 1:
        left = (each for each in health.not_checked if told.isdisjoint(each))
        for name, reason in left:
            yield [warn("not checked:"), f" {name}: {reason}"]


def _imports(pickles: Pickles, width: int) -> Iterator[Line]:
    if not pickles.imports:
        return
    subject = "Its pickle names" if pickles.count == 1 else "Its pickles name"
    yield from wrapped(f"{subject} {joined(pickles.imports)}.", width, dim)
    if pickles.unknown:
        unknown = f"{joined(pickles.unknown)} {'is' if len(pickles.unknown) == 1 else 'are'} not known here"
        yield from wrapped(f"note: {unknown}, and could do anything when loaded.", width, warn)


def _verdict(health: Health, faults: Sequence[Finding], warnings: Sequence[Finding]) -> str:
    if not faults and health.not_checked:
        return f"Could not tell whether {health.path} is sound: {unchecked_phrase(health.not_checked)}."
    if not faults:
        count = sum(each.cause is None for each in warnings)
        but = f", but see {plural(count, 'warning')}" if count else ""
        return f"No fault found in {health.path}{but}."
    facts: list[str] = []
    for kind, one, several in _FAULTS:
        if count := sum(each.kind == kind for each in faults):
            is_first = not facts and count <= health.tensors
            subject = f"{count:,} of {plural(health.tensors, 'tensor')}" if is_first else f"{count:,}"
            facts.append(f"{subject} {one if count == 1 else several}")
    if count := sum(each.kind == "missing-variable" and each.tensor is not None for each in faults):
        facts.append(f"it lacks {count:,} of its graph's variables")
    facts += (fact for kind, fact in _MODEL_FAULTS.items() if any(each.kind == kind for each in faults))
    return f"{health.path} is not sound: {'; '.join(facts) or 'a file of it is missing or damaged'}."


def _evidence(health: Health) -> Iterator[str]:
    """What was tested, and what could not be."""
    read = f"Read {plural(health.read, 'tensor')} ({format_bytes(health.nbytes)})"
    if not (health.tensors or health.not_checked):
        yield "There are no stored values to check."
    if health.read and health.verified == health.read:
        yield f"{read} and verified {'its checksum' if health.read == 1 else 'their checksums'}."
    elif health.verified:
        yield f"{read}, of which {health.read - health.verified:,} have no checksum."
    elif health.read:
        yield f"{read}."
        yield "There is no checksum to verify them by, so a changed value would go unnoticed."
    if health.read and not (health.is_damaged or health.not_checked or health.deliberate):
        yield "No value is NaN or Inf."
    if health.deliberate:
        yield f"The NaN or Inf in {listed(health.deliberate, 3)} looks meant, as in a mask or a bound."
    if health.unsaved:
        yield f"The graph's saver leaves out {listed(health.unsaved, 2)}."
    if health.accepted_by:
        yield f"{health.accepted_by} accepts the graph."


def _findings(findings: Sequence[Finding], label: Piece) -> Iterator[Line]:
    """Each file's fault with the tensors that it has cost, and then the tensors with a fault of their own."""
    caused: dict[str | None, list[Finding]] = {}
    for each in findings:
        if each.tensor is not None:
            caused.setdefault(each.cause, []).append(each)
    for each in findings:
        if each.tensor is None:
            yield [label, " ", each.message]
            yield from (f"    {lost.tensor}" for lost in caused.pop(each.message, ()))
            if each.hint:
                yield ["  ", dim(as_flags(each.hint))]
    own = [each for group in caused.values() for each in group]
    yield from columns([[label, " ", each.tensor or ""], each.message] for each in own)
    yield from indented(dim(as_flags(hint)) for hint in dict.fromkeys(each.hint for each in own) if hint)
