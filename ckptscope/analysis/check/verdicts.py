"""Which of a tensor's values are a fault, which are worth a warning, and which are meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ckptscope.analysis.check.report import Finding
from ckptscope.analysis.check.screening import Count, Screening
from ckptscope.analysis.check.subjects import Subject
from ckptscope.analysis.stats import position_of
from ckptscope.model import Kind, Role

HUGE = 1e6
"""Trained weights are seldom above a thousand."""
_ROUNDING = 1e-6
"""A variance that is computed as a difference may fall this far below zero."""
_MOST_BOUNDS = 64
"""A constant up to this size may be a list of edges, of which the outer ones are infinite."""
_LEAST_MASKED = 0.25
"""The share of its values that a nameless mask hides at least; a causal one of 2 by 2 hides just that."""
_MASK_NAME = re.compile(r"mask|causal", re.IGNORECASE)
_ZERO_NAME = re.compile(r"mask|zero", re.IGNORECASE)
_WEIGHT_NAME = re.compile(r"(^|[/._])(bias(es)?|b|weights?|w|kernel|beta|gamma)([_.]?[0-9]+)?(:0)?$", re.I)
_BOUND_NAME = re.compile(r"best|min|max|inf|bound|limit|clip|const", re.IGNORECASE)


def is_deliberate(subject: Subject, found: Screening, *, in_frozen_graph: bool) -> bool:
    """Whether it has values that are not finite, and all of them look meant."""
    size, is_setting = subject.tensor.size, in_frozen_graph and subject.role is Role.OTHER
    if found.nan.count:
        return is_setting and size == 1  # A fill value.
    if not found.inf.count or subject.role is Role.STATISTIC:
        return False
    if not found.has_positive_inf and _is_mask(subject, found):
        return True
    if size == 1 and not subject.is_trained:  # A bound for clipping, or the best loss so far.
        is_constant = in_frozen_graph and not _WEIGHT_NAME.search(subject.label)
        return is_constant or _BOUND_NAME.search(subject.label) is not None
    return is_setting and size <= _MOST_BOUNDS


def _is_mask(subject: Subject, found: Screening) -> bool:
    """A mask that is added to logits has nothing above 0, or 1 for what it keeps."""
    if subject.role is Role.OPTIMIZER or found.high not in (0, 1):
        return False
    if _MASK_NAME.search(subject.label):
        return True
    tensor = subject.tensor
    is_weight = _WEIGHT_NAME.search(subject.label) and (tensor.ndim < 2 or found.inf.count == tensor.size)
    is_stray = subject.role is not Role.OTHER and 0 < found.inf.count < _LEAST_MASKED * tensor.size
    return tensor.size > 1 and not (subject.is_trained or is_weight or is_stray)


def non_finite_faults(subject: Subject, found: Screening) -> Iterator[Finding]:
    if found.nan.count:
        yield _counted("nan", "NaN", subject, found.nan)
    if found.inf.count:
        yield _counted("inf", "Inf", subject, found.inf)


def finite_faults(subject: Subject, found: Screening) -> Iterator[Finding]:
    if found.negative.count:
        is_rounding = found.low > -_ROUNDING and not found.inf.count
        what = f"negative (down to {found.low:.3g}), which a variance cannot be"
        yield _counted("negative-variance", what, subject, found.negative, is_warning=is_rounding)
    tensor = subject.tensor
    if subject.role is not Role.PARAMETER or tensor.size < 2 or found.nan.count or found.inf.count:
        return
    peak = max(found.high, -found.low)
    # Biases start at zero, and may well stay there.
    if peak == 0 and sum(size > 1 for size in tensor.shape) > 1 and not _ZERO_NAME.search(subject.label):
        yield Finding("all-zero", subject.name, f"all {tensor.size:,} values are zero", is_warning=True)
    elif peak >= HUGE and tensor.dtype.kind is Kind.FLOAT and not _is_mask(subject, found):
        message = f"its values reach {found.high if peak == found.high else found.low:.3g}, which is huge"
        yield Finding("huge", subject.name, f"{message} for a weight", is_warning=True)


def _counted(kind: str, what: str, subject: Subject, hits: Count, *, is_warning: bool = False) -> Finding:
    size, first = subject.tensor.size, position_of(hits.first, subject.tensor.shape)
    if hits.count == size:
        message = f"its value is {what}" if size == 1 else f"all {size:,} values are {what}"
    else:
        verb, where = ("is", "at") if hits.count == 1 else ("are", "the first at")
        message = f"{hits.count:,} of {size:,} values {verb} {what}, {where} {list(first or ())}"
    return Finding(kind, subject.name, message, is_warning=is_warning, count=hits.count, first=first)
