"""The changes of layout that converters make. Each rule changes one side into lazy views like the other's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ckptscope.analysis.pairing.engine import Evidence, Found, Match
from ckptscope.analysis.pairing.folds import folds
from ckptscope.analysis.pairing.llama_cpp import llama_cpp
from ckptscope.analysis.pairing.lookups import lookups
from ckptscope.analysis.pairing.precomputed import clipped_tables, negated_slopes, normalized_weights
from ckptscope.analysis.pairing.recurrent import recurrent_layers
from ckptscope.analysis.pairing.regrouping import merge_axes, split
from ckptscope.analysis.pairing.side import Weights
from ckptscope.errors import CkptscopeError

Rules = Sequence[tuple[Evidence, Callable[[Weights, Weights], Found]]]
BY_FORMAT: Rules = [("rename", llama_cpp), ("content", recurrent_layers)]
"""What a format requires, whatever the values are."""
BY_CONTENT: Rules = [
    ("content", rule)
    for rule in (normalized_weights, negated_slopes, clipped_tables, merge_axes, lookups, split, folds)
]
"""These go faster where the sides have their sketches."""


def converted(a: Weights, b: Weights, rules: Rules) -> list[Match]:
    """Each rule is tried in both directions. What it pairs is taken."""
    matches = []
    for by, rule in rules:
        for source, other in ((a, b), (b, a)):
            try:
                for ours, theirs, *doubt in rule(source, other):
                    source.taken.add(ours)
                    other.taken.add(theirs)
                    matches.append(Match(by, *((ours, theirs) if source is a else (theirs, ours)), *doubt))
            except CkptscopeError as error:
                source.gave_up = f"a change of layout could not be followed: {error.summary}"
    return matches
