"""Saying, all at once, why a run cannot start."""

from collections import defaultdict
from collections.abc import Sequence

from ckptscope.errors import MissingFeedError, RunError, quote_names
from ckptscope.runtime.feeds import describe_type
from ckptscope.runtime.plan import Findings, MissingFeed, UnsupportedNode


class UnsupportedNodeReached(RunError):
    """A run has taken a branch in which a node cannot run."""


def refusal(findings: Findings, bad_feeds: Sequence[str], unset: Sequence[str], *, where: str) -> RunError:
    """The error for all that is in the way. `unset` names the variables that are read but have no value."""
    reasons = [*bad_feeds, *map(_missing, findings.missing_feeds), *_unsupported(findings.unsupported)]
    hints = []
    if findings.missing_feeds:
        hints.append("Give each input a value.")
    if bad_feeds:
        hints.append("`ckptscope graph` lists the inputs' types and shapes.")
    if findings.unsupported:
        hints.append("Any tensor can be fed, and then nothing before it runs.")
    if unset:
        reasons.append(
            f"the checkpoint has no value for the variable{'s' * (len(unset) > 1)} {quote_names(unset, 20)}"
        )
        hints.append("`init=True` runs the graph's own initializers for variables that have no value.")
    listed = "".join(f"\n  - {reason}" for reason in reasons)
    message = reasons[0] if len(reasons) == 1 else f"cannot run, for {len(reasons)} reasons:{listed}"
    return (MissingFeedError if findings.missing_feeds else RunError)(
        message, where=where, hint=" ".join(hints)
    )


def _missing(feed: MissingFeed) -> str:
    reason = f"{feed.name!r} must be fed: {describe_type(feed.type)}"
    return f"{reason}, as {feed.op} is never run" if feed.op else reason


def _unsupported(unsupported: Sequence[UnsupportedNode]) -> list[str]:
    groups: dict[tuple[str, str], list[UnsupportedNode]] = defaultdict(list)
    for each in unsupported:
        groups[each.op, each.reason].append(each)
    reasons = []
    for (op, reason), group in groups.items():
        text = f"{op} at {quote_names((each.node for each in group), 3)}: {reason}"
        instead = [name for each in group for name in each.feed_instead]
        reasons.append(f"{text}; feed {quote_names(instead)} instead" if instead else text)
    return reasons
