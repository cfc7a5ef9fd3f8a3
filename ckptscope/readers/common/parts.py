"""A model whose tensors come from several files or records, any of which may be lost."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ckptscope.errors import CkptscopeError, UnsupportedError, quote_names
from ckptscope.model import Model, Problem, Tensor, TensorMap
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.roles import guess_usage

_MAX_PROBLEMS = 20


def model_of_tensors(path: str, format: str, tensors: Iterable[Tensor]) -> Model:
    """With roles by their names, and a problem for whatever keeps some from being read."""
    by_name = TensorMap(tensors)
    return Model(path, format, by_name, guess_usage(by_name), problems=losses(by_name.values()))


def losses(tensors: Iterable[Tensor]) -> tuple[Problem, ...]:
    """One problem for each cause, which names the tensors that it cost. Past a few, the rest share one."""
    causes: dict[str, tuple[CkptscopeError, list[str]]] = {}
    for tensor in tensors:
        if (fault := tensor.storage.fault) and not isinstance(fault, UnsupportedError):
            key = fault.summary if fault.summary in causes or len(causes) < _MAX_PROBLEMS else ""
            causes.setdefault(key, (fault, []))[1].append(tensor.name)
    return tuple(loss(fault, names) for fault, names in causes.values())


def loss(error: CkptscopeError, names: Sequence[str]) -> Problem:
    problem = problem_of(error, names)
    if all(repr(name) in problem.message for name in names):
        return problem
    return replace(problem, message=f"{problem.message}; {quote_names(names, 3)} cannot be read")


def merged(path: str, format: str, parts: Sequence[Model]) -> Model:
    """The tensors of all parts, whose names should differ, with what each part knows of them."""
    return Model(
        path,
        format,
        TensorMap({name: tensor for part in parts for name, tensor in part.tensors.items()}.values()),
        {name: usage for part in parts for name, usage in part.usage.items()},
        metadata={key: value for part in parts for key, value in part.metadata.items()},
        problems=tuple(dict.fromkeys(problem for part in parts for problem in part.problems)),
        schemes={name: weight for part in parts for name, weight in part.schemes.items()},
        sources=tuple(source for part in parts for source in part.sources),
    )
