"""Joining steps into the layers that a person wrote: a product with its bias, a spelled-out normalization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ckptscope.analysis.graph.layers.tracing import Step
from ckptscope.model import Family
from ckptscope.model.facts import Trait

_ARITHMETIC = {
    *(Family.ADD, Family.SUBTRACT, Family.MULTIPLY, Family.DIVIDE, Family.SIGN, Family.FLOOR, Family.MATH),
    *(Family.AT_LEAST, Family.SELECT, Family.REDUCE, Family.ACTIVATION, Family.CONCAT, Family.OTHER),
}
_MAX_JOINED_BRANCH_GROUPS = 32
_LAYER_NORM, _RMS_NORM, _GELU, _SILU, _ROPE = "LayerNorm", "RMSNorm", "GeLU", "SiLU", "RoPE"
_PRODUCTS = (Family.MATMUL, Family.CONV)
_MAIN_FAMILIES = (*_PRODUCTS, Family.NORM, Family.ADD)
"""An activation, a bias or a factor after one of these is shown in its row."""


@dataclass(eq=False)
class Group:
    steps: list[Step]
    """The last one gives its output."""
    main: Step
    ops: list[str]
    sources: dict[Group, None] = field(default_factory=dict)
    readers: dict[Group, None] = field(default_factory=dict)
    is_output: bool = False

    @property
    def is_arithmetic(self) -> bool:
        return all(step.family in _ARITHMETIC and not step.macs for step in self.steps)

    @property
    def is_unary_arithmetic(self) -> bool:
        return len(self.sources) == 1 and self.is_arithmetic

    @property
    def traits(self) -> set[Trait | None]:
        return {step.trait for step in self.steps}

    @property
    def families(self) -> set[Family]:
        return {step.family for step in self.steps}


def grouped_steps(steps: Sequence[Step], outputs: Sequence[Step], *, joins: bool) -> list[Group]:
    """Only those that lead to an output."""
    groups = {step: Group([step], step, [step.op], is_output=step in outputs) for step in steps}
    pending = list(outputs)
    for step in pending:
        for source in step.sources:
            pending += [source] * (not (groups[source].readers or groups[source].is_output))
            groups[step].sources[groups[source]] = groups[source].readers[groups[step]] = None
    found = [group for group in groups.values() if group.readers or group.is_output]
    if not joins:
        return found
    while len(fewer := _joined(_with_branches_joined(found), _continues)) < len(found):
        found = fewer
    for group in found:
        group.ops = _op_names(group) if group.steps[1:] else group.ops
    return _joined(found, _is_epilogue)


def _joined(groups: Sequence[Group], belongs: Callable[[Group, Group], bool]) -> list[Group]:
    """Each group that only one other reads goes into that one, if it `belongs` there."""
    kept = []
    for group in groups:
        reader = next(iter(group.readers), None)
        if reader is None or group.is_output or len(group.readers) > 1 or not belongs(group, reader):
            kept.append(group)
            continue
        is_bias = reader.families <= {Family.ADD, Family.MULTIPLY} and group.main.family is not Family.ADD
        is_left_unnamed = belongs is _is_epilogue and (is_bias or group.main.family is Family.SOFTMAX)
        reader.ops = group.ops + ([] if is_left_unnamed else reader.ops)
        reader.steps, reader.main = group.steps + reader.steps, group.main
        del reader.sources[group]
        for source in group.sources:
            del source.readers[group]
            source.readers[reader] = reader.sources[source] = None
    return kept


def _continues(group: Group, reader: Group) -> bool:
    """Whether both are parts of one formula. A bias and an activation that is one op are not."""
    is_bias = group.families == {Family.ADD} and any(s.main.family in _PRODUCTS for s in group.sources)
    is_whole = group.families == {Family.ACTIVATION} and group.main.trait is not Trait.ERF
    is_apart = (
        is_bias or is_whole or (reader.families == {Family.ACTIVATION} and Family.REDUCE in group.families)
    )
    scopes = [each.main.name.rpartition("/")[0] + "/" for each in (group, reader)]
    is_near = scopes[0].startswith(scopes[1]) or (
        scopes[1].startswith(scopes[0]) and not group.steps[-1].weights
    )
    is_done = _op_names(group) in ([_LAYER_NORM], [_RMS_NORM]) and not reader.families <= {
        Family.ADD,
        Family.MULTIPLY,
    }
    return group.is_unary_arithmetic and reader.is_unary_arithmetic and is_near and not (is_apart or is_done)


def _with_branches_joined(groups: Sequence[Group]) -> list[Group]:
    """Arithmetic that fans out from one value and comes together again, as in `x - mean(x)`, is one group."""
    places, gone = {group: at for at, group in enumerate(groups)}, set[Group]()
    for end in (group for group in groups if len(group.sources) > 1 and group.is_arithmetic):
        inside, edge = {end}, {*end.sources}
        while len(edge) > 1 and len(inside) < _MAX_JOINED_BRANCH_GROUPS:
            last = max(edge, key=places.__getitem__)
            if not last.is_arithmetic or last.is_output or not inside.issuperset(last.readers):
                break
            inside.add(last)
            edge = edge - {last} | {*last.sources}
        if len(edge) == 1:
            (start,), members = edge, sorted(inside, key=places.__getitem__)
            end.steps = [step for each in members for step in each.steps]
            end.main, end.ops = members[0].main, [op for each in members for op in each.ops]
            start.readers = {each: None for each in start.readers if each not in inside} | {end: None}
            end.sources = {start: None}
            gone |= inside - {end}
    return [group for group in groups if group not in gone]


def _is_epilogue(group: Group, reader: Group) -> bool:
    """Whether the reader is the group's bias, factor, batch normalization or activation."""
    if group.main.family is Family.SOFTMAX:  # Exporters guard it against rows that are masked in full.
        return len(reader.sources) == 1 and reader.main.trait is Trait.NAN_TEST
    is_batch_norm = reader.main.trait is Trait.BATCH_NORM
    is_elementwise = reader.is_unary_arithmetic and reader.families.isdisjoint((Family.REDUCE, Family.OTHER))
    is_elementwise |= reader.ops in ([_GELU], [_SILU], [_ROPE])
    if group.main.family is Family.ADD and reader.families != {Family.ACTIVATION}:
        return False
    return (
        len(reader.sources) == 1 and group.main.family in _MAIN_FAMILIES and (is_elementwise or is_batch_norm)
    )


def _op_names(group: Group) -> list[str]:
    """The name of the formula that its ops spell out, or else their own."""
    traits, families = group.traits, group.families
    if {Trait.MEAN, Trait.ROOT} <= traits:
        return [_LAYER_NORM if Family.SUBTRACT in families else _RMS_NORM]
    if Trait.ERF in traits or {Trait.TANH, Trait.POWER} <= traits:
        return [_GELU]
    if Trait.SIGMOID in traits and [step.family for step in group.steps[1:]] == [Family.MULTIPLY]:
        return [_SILU]
    if {Family.CONCAT, Family.SIGN, Family.ADD} <= families:
        return [_ROPE]
    if any("dropout" in step.name.lower() for step in group.steps):
        return ["dropout"]
    return list(dict.fromkeys(group.ops))
