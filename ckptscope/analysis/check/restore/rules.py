"""A few `REGEX=TEXT` rules that bring about given renames, when `re.sub` applies them in order.

Each rule is tried on every name before it is kept, so the result is exact however the rules were guessed.
"""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

_SCOPE = re.compile(r"[^/.]*[/.]|[^/.]+")
_NUMBER = re.compile(r"[0-9]+[/.]?$")
_MAX_NAMES_TRIED = 2_000_000
"""Rules times names. Beyond it, each name that is left gets a rule of its own."""
_EXAMPLES = 3
_MAX_EXCEPTIONS = 3
_UNUSED_PREFIX = "unused/"
_TEMPORARY_SUFFIX = "~renamed"


class Rule(NamedTuple):
    pattern: str
    text: str

    def __str__(self) -> str:
        return f"{self.pattern}={self.text}"


def rules_for(goals: Mapping[str, str], unused: Collection[str], wanted: Collection[str]) -> list[Rule]:
    """`goals` has the new name of each stored name that has a use, changed or not.

    The `unused` names may change too, but never to one that is `wanted`.
    """
    search = _Search(goals, unused)
    rules = list(search.general_rules())
    in_the_way = [search.names[name] for name in unused if search.names[name] in wanted]
    rules += (_exact(name, _UNUSED_PREFIX + name) for name in in_the_way)
    left = {search.names[name]: goal for name, goal in goals.items() if search.names[name] != goal}
    # A name that is still to be vacated would be renamed again by a later rule.
    rules += (_exact(name, goal + _TEMPORARY_SUFFIX * (goal in left)) for name, goal in left.items())
    if any(goal in left for goal in left.values()):
        rules.append(Rule(f"{_TEMPORARY_SUFFIX}$", ""))
    return rules


class _Search:
    def __init__(self, goals: Mapping[str, str], unused: Collection[str]) -> None:
        self._goals = goals
        self.names = {name: name for name in (*goals, *unused)}
        """What each stored name is after the rules so far."""
        self._tried = 0

    def general_rules(self) -> Iterator[Rule]:
        while self._tried < _MAX_NAMES_TRIED:
            left = [
                (self.names[name], goal) for name, goal in self._goals.items() if self.names[name] != goal
            ]
            examples = [*left[:_EXAMPLES], *left[-1:]]
            guesses = dict.fromkeys(rule for name, goal in examples for rule in _guesses(name, goal))
            trials = [trial for rule in guesses if (trial := self._try(rule))]
            if not trials:
                return
            _, rule, self.names = max(trials, key=lambda trial: trial[0])
            yield rule

    def _try(self, rule: Rule, *, may_except: bool = True) -> tuple[int, Rule, dict[str, str]] | None:
        """The rule's gain and its result, if it brings some names nearer to their goals and none further."""
        self._tried += len(self.names)
        pattern = re.compile(rule.pattern)
        after = {name: pattern.sub(rule.text, now) for name, now in self.names.items()}
        gains = {
            name: _distance(self.names[name], goal) - _distance(after[name], goal)
            for name, goal in self._goals.items()
            if after[name] != self.names[name]
        }
        harmed = [self.names[name] for name, gain in gains.items() if gain <= 0]
        if harmed and may_except and rule.pattern == "^":
            starts = dict.fromkeys("".join(_SCOPE.findall(name)[:1]) for name in harmed)
            options = "|".join(_escape(each) + "$" * (each in harmed) for each in starts)
            fits = len(starts) <= _MAX_EXCEPTIONS
            return self._try(Rule(f"^(?!{options})", rule.text), may_except=False) if fits else None
        if harmed or not gains or len(set(after.values())) < len(after):
            return None
        return sum(gains.values()), rule, after


def _guesses(name: str, goal: str) -> Iterator[Rule]:
    """For each stretch of scopes in which the two differ, rules from the broadest to the narrowest."""
    old, new = _SCOPE.findall(name), _SCOPE.findall(goal)
    for start, stop, replacement in _edits(old, new):
        for low in dict.fromkeys([start, max(start - 1, 0), 0]):
            for high in dict.fromkeys([stop, min(stop + 1, len(old)), len(old)]):
                if high == low > 0:
                    continue
                lead = old[low - 1][-1] if low else ""
                found = lead + "".join(old[low:high])
                text = lead + "".join([*old[low:start], replacement, *old[stop:high]])
                anchor, number = "^" * (low == 0), _NUMBER.search(found)
                if number and text.endswith(number[0]) and number.start() > len(lead):
                    stems = found[: number.start()], text.removesuffix(number[0])
                    yield Rule(anchor + _escape(stems[0]), _literal(stems[1]))
                yield Rule(anchor + _escape(found) + "$" * (high == len(old)), _literal(text))


def _edits(old: list[str], new: list[str]) -> Iterator[tuple[int, int, str]]:
    """Ranges of `old` with their new text: scope for scope from the right, and then all that is left."""
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if tag == "equal":
            continue
        while stop - start > 1 and new_stop - new_start > 1:
            yield stop - 1, stop, new[new_stop - 1]
            stop, new_stop = stop - 1, new_stop - 1
        yield start, stop, "".join(new[new_start:new_stop])


@lru_cache(maxsize=1 << 16)
def _distance(name: str, goal: str) -> int:
    """How many scopes only one of the two has."""
    ours, theirs = Counter(_SCOPE.findall(name)), Counter(_SCOPE.findall(goal))
    return (name != goal) + (ours - theirs).total() + (theirs - ours).total()


def _exact(name: str, goal: str) -> Rule:
    return Rule(f"^{_escape(name)}$", _literal(goal))


def _escape(text: str) -> str:
    """The first `=` would end the pattern."""
    return re.escape(text).replace(r"\-", "-").replace("=", r"\x3d")


def _literal(text: str) -> str:
    return text.replace("\\", "\\\\")
