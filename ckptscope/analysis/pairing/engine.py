"""The one engine of pairing: it applies a table of rules, each to what the earlier ones left."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from ckptscope.model import DType, Role
from ckptscope.model.graph import shapes_agree

Evidence = Literal["name", "rename", "content", "position"]
T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    """What it is stored under, or looked up by."""
    label: str
    """The name to infer renames from."""
    dtype: DType | None
    shape: tuple[int | None, ...] | None
    role: Role
    owner: str | None = None
    """For an optimizer's slot or a moving average, the name of the item that it follows."""

    def fits(self, wanted: Item) -> bool:
        return shapes_agree(self.shape, wanted.shape)


class Side:
    """What one model has or asks for, by stored name."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = {item.name: item for item in items}
        self.taken: set[str] = set()
        """What is paired or accounted for before any rule."""


S = TypeVar("S", bound=Side)
Found: TypeAlias = Iterable[tuple[str, str] | tuple[str, str, str | None]]
"""A name of each side and, for a guess, why it is one."""
Feature: TypeAlias = Callable[[S, str], Hashable | None]
"""Of a tensor, by its stored name. None leaves the tensor out."""


class Match(NamedTuple):
    by: Evidence
    a: str
    b: str
    doubt: str | None = None


class Pairing(Generic[S]):
    def __init__(self, a: S, b: S, matches: Iterable[Match] = ()) -> None:
        self.a, self.b = a, b
        self.matches = list(matches)
        self.left = {side: {key: None for key in side.items if key not in side.taken} for side in (a, b)}
        """The names that have no match yet."""

    def apply(self, rules: Sequence[tuple[Evidence, Callable[[Pairing[S]], Found]]]) -> list[Match]:
        for by, rule in rules:
            for found in rule(self):
                self.matches.append(Match(by, *found))
                self.left[self.a].pop(found[0], None)
                self.left[self.b].pop(found[1], None)
        return self.matches

    def alike(self, feature: Feature[S]) -> Iterator[tuple[list[str], list[str]]]:
        """The unpaired tensors of each side that agree in a feature."""
        ours = grouped(self.left[self.a], lambda key: feature(self.a, key))
        theirs = grouped(self.left[self.b], lambda key: feature(self.b, key))
        return (
            (keys, theirs[value]) for value, keys in ours.items() if value is not None and value in theirs
        )


def unique(feature: Feature[S]) -> Callable[[Pairing[S]], Found]:
    """The rule that pairs the only tensor of each side with a feature."""
    return lambda pairing: ((xs[0], ys[0]) for xs, ys in pairing.alike(feature) if len(xs) == len(ys) == 1)


def grouped(things: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return groups
