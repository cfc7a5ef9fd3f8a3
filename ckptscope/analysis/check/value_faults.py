"""Which of a tensor's values are a fault, which are worth a warning, and which are meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ckptscope.analysis.check.checked_tensors import CheckedTensor
from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.screening import Count, Screening
from ckptscope.analysis.stats.describe import position_of
from ckptscope.model import Kind, Role

HUGE = 1e6
"""Trained weights are seldom above a thousand."""
_ROUNDING = 1e-6
"""A variance that is computed as a difference may fall this far below zero."""
_MAX_BOUNDS = 64
"""A constant up to this size may be a list of edges, of which the outer ones are infinite."""
_MIN_MASKED = 0.25
"""The share of its values that a nameless mask hides at least; a causal one of 2 by 2 hides just that."""
_MASK_NAME = re.compile(r"mask|causal", re.IGNORECASE)
_ZERO_NAME = re.compile(r"mask|zero", re.IGNORECASE)
_WEIGHT_NAME = re.compile(r"(^|[/._])(bias(es)?|b|weights?|w|kernel|beta|gamma)([_.]?[0-9]+)?(:0)?$", re.I)
_BOUND_NAME = re.compile(r"best|min|max|inf|bound|limit|clip|const", re.IGNORECASE)


def is_deliberate(item: CheckedTensor, found: Screening, *, in_frozen_graph: bool) -> bool:
    """Whether it has values that are not finite, and all of them look meant."""
    size, is_setting = item.tensor.size, in_frozen_graph and item.role is Role.OTHER
    if found.nan.count:
        return (is_setting and size == 1) or (item.is_fill_value and found.nan.count == size)
    if not found.inf.count or item.role is Role.STATISTIC:
        return False
    if not found.has_positive_inf and _is_mask(item, found):
        return True
    if size == 1 and not item.is_trained:  # A bound for clipping, or the best loss so far.
        is_constant = in_frozen_graph and not _WEIGHT_NAME.search(item.label)
        return is_constant or _BOUND_NAME.search(item.label) is not None
    return is_setting and size <= _MAX_BOUNDS


def _is_mask(item: CheckedTensor, found: Screening) -> bool:
    """A mask that is added to logits has nothing above 0, or 1 for what it keeps."""
    if item.role is Role.OPTIMIZER or found.high not in (0, 1):
        return False
    if _MASK_NAME.search(item.label):
        return True
    tensor = item.tensor
    is_weight = _WEIGHT_NAME.search(item.label) and (tensor.ndim < 2 or found.inf.count == tensor.size)
    is_stray = item.role is not Role.OTHER and 0 < found.inf.count < _MIN_MASKED * tensor.size
    return tensor.size > 1 and not (item.is_trained or is_weight or is_stray)


def non_finite_faults(item: CheckedTensor, found: Screening) -> Iterator[Finding]:
    if found.nan.count:
        yield _counted("nan", "NaN", item, found.nan)
    if found.inf.count:
        yield _counted("inf", "Inf", item, found.inf)


def finite_faults(item: CheckedTensor, found: Screening) -> Iterator[Finding]:
    if found.negative.count:
        is_rounding = found.low > -_ROUNDING and not found.inf.count
        what = f"negative (down to {found.low:.3g}), which a variance cannot be"
        yield _counted("negative-variance", what, item, found.negative, is_warning=is_rounding)
    tensor = item.tensor
    if item.role is not Role.PARAMETER or tensor.size < 2 or found.nan.count or found.inf.count:
        return
    peak = max(found.high, -found.low)
    # Biases start at zero, and may well stay there.
    if peak == 0 and sum(size > 1 for size in tensor.shape) > 1 and not _ZERO_NAME.search(item.label):
        yield Finding("all-zero", item.name, f"all {tensor.size:,} values are zero", is_warning=True)
    elif peak >= HUGE and tensor.dtype.kind is Kind.FLOAT and not _is_mask(item, found):
        message = f"its values reach {found.high if peak == found.high else found.low:.3g}, which is huge"
        yield Finding("huge", item.name, f"{message} for a weight", is_warning=True)


def _counted(kind: str, what: str, item: CheckedTensor, hits: Count, *, is_warning: bool = False) -> Finding:
    size, first = item.tensor.size, position_of(hits.first, item.tensor.shape)
    if hits.count == size:
        message = f"its value is {what}" if size == 1 else f"all {size:,} values are {what}"
    else:
        verb, where = ("is", "at") if hits.count == 1 else ("are", "the first at")
        message = f"{hits.count:,} of {size:,} values {verb} {what}, {where} {list(first or ())}"
    return Finding(kind, item.name, message, is_warning=is_warning, count=hits.count, first=first)
