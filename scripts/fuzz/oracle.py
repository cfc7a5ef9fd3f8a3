"""What is asked of every input: each step gives a result or a `CkptscopeError`."""

from contextlib import suppress
from itertools import islice

import ckptscope
from ckptscope.analysis.graph.summary import overview
from ckptscope.analysis.inspect.entries import entries_of, totals_by_role
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.model.nesting import scopes
from ckptscope.runtime.session import Session, prepare

_READ_WHOLE_SIZE = 1 << 16
"""A file may fairly declare gigabytes of one repeated value, so larger tensors are only begun."""
_MAX_BODIES = 20


def exercise(open_model, rng):
    """Opens a model and asks it everything. Returns whether it opened."""
    try:
        model = open_model()
    except CkptscopeError as error:
        str(error)
        return False
    with model:
        totals_by_role(entries_of(model, real=True))
        tensors = [*model.tensors.values(), *model.weights.values()]
        tensors += (v.tensor for v in model.variables if v.tensor is not None)
        if model.graph is not None:
            tensors += _decode_graph(model.graph)
            _plan(model, rng)
        for tensor in dict.fromkeys(tensors):
            _read(tensor)
        if tensors and rng.random() < 0.15:
            _scan(rng.choice(tensors), rng)
    return True


def _decode_graph(top):
    """Returns the tensors that it comes across."""
    tensors = []
    with suppress(CkptscopeError):
        for scope in islice(scopes(top), _MAX_BODIES):
            tensors += scope.graph.initializers.values()
            for node in scope.graph.nodes:
                with suppress(CkptscopeError):
                    tensors += [value for value in node.attributes.values() if isinstance(value, Tensor)]
                    for value in node.outputs[:8]:
                        scope.graph.type_of(value)
    return tensors


def _plan(model, rng):
    fetches = [node.name for node in model.graph.nodes[-1:]]
    with suppress(CkptscopeError):
        fetches = [port.name for port in overview(model).outputs] or fetches
    if model.graph.nodes and rng.random() < 0.3:
        fetches = [rng.choice(model.graph.nodes).name]
    with suppress(CkptscopeError):
        prepare(Session(model), fetches)


def _read(tensor):
    with suppress(CkptscopeError):
        if tensor.size > _READ_WHOLE_SIZE:
            next(tensor.blocks(1024))
        else:
            values = tensor.numpy()
            assert (values.shape, values.dtype) == (tensor.shape, tensor.dtype.to_numpy())


def _scan(tensor, rng):
    with suppress(CkptscopeError):
        tensor[tuple(rng.randrange(size or 1) for size in tensor.shape)]
    if tensor.size <= _READ_WHOLE_SIZE:
        with suppress(CkptscopeError):
            ckptscope.stats(tensor, distribution=tensor.dtype.bits != 16 and rng.random() < 0.2)
