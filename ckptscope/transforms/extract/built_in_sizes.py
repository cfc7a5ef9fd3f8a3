"""Whether the types that were given for a part contradict sizes that its graph has built in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ckptscope.analysis.graph.ports import Port
from ckptscope.analysis.run.input_uses import InputUses
from ckptscope.analysis.run.random_inputs import RandomInput, with_random_inputs
from ckptscope.errors import CkptscopeError, NodeError, UsageError
from ckptscope.model import Model
from ckptscope.model.graph import shapes_agree
from ckptscope.runtime.dry_run import dry_session
from ckptscope.runtime.feeds import describe_type
from ckptscope.runtime.plan import MissingFeed

_TRIAL_SIZES = (1, 3, 32, 96, 224)


def _check_layer(model: Model, port: Port) -> None:
    needed = InputUses(model, port.name).needed_shape()
    if needed and not shapes_agree(port.type.shape, needed):
        takes = describe_type(replace(port.type, shape=needed))
        message = f"the first layer takes {port.name!r} as {takes}, not {describe_type(port.type)}"
        raise UsageError(message, where=model.path, hint="Correct `type=`, or leave it out.")


def check_sizes(model: Model, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[str]:
    """Refuses sizes on which the part cannot run. Returns warnings about open ones that the graph fixes."""
    given = [port for port in (*inputs, *outputs) if port.note == "given"]
    if not given or any(port.type.shape is None or port.type.container for port in inputs):
        return []
    graph, fed = model.require_graph(), {port.name: port.type for port in inputs}
    session = dry_session(replace(model, graph=replace(graph, types={**graph.types, **fed})))

    def attempt(made: list[RandomInput]) -> list[Any]:
        return session.run([port.name for port in outputs], {each.name: each.value for each in made})

    results, failures = [], []
    is_open = any(not isinstance(dim, int) for port in inputs for dim in port.type.shape or ())
    for size in _TRIAL_SIZES if is_open else (1,):
        shapes = (tuple(n if isinstance(n, int) else size for n in port.type.shape or ()) for port in inputs)
        feeds = [MissingFeed(p.name, replace(p.type, shape=s)) for p, s in zip(inputs, shapes, strict=True)]
        try:
            results.append(with_random_inputs(model, feeds, attempt, given={}, dims={}, seed=0))
        except NodeError as error:
            failures.append(error)
        except CkptscopeError:
            return []
        if results[1:]:
            break
    stated = ", ".join(f"{port.name!r} as {describe_type(port.type)}" for port in given)
    for port in (each for each in given if each in inputs and not results):
        _check_layer(model, port)
    if not (results or is_open):
        hint = "The graph has other sizes built in. Leave out `type=`, or export the model anew."
        raise UsageError(
            f"the part cannot run with {stated}: {failures[0].summary}", where=model.path, hint=hint
        )
    for values in results:
        for port, value in zip(outputs, values, strict=True):
            if port in given and hasattr(value, "shape") and not shapes_agree(value.shape, port.type.shape):
                return [f"{port.name!r} was {list(value.shape)} in a trial, not {describe_type(port.type)}"]
    if not results:
        return [f"no size that was tried suits {stated}; one may be built in: {failures[0].summary}"]
    if len(results) < 2 and is_open:
        return [f"the graph seems to have a size built in that is open in {stated}: {failures[0].summary}"]
    return []
