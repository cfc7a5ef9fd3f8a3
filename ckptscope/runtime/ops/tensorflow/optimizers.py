"""The `Apply` ops. Each update rule has up to four: dense or sparse, for reference or resource variables."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ckptscope.runtime.arrays import Array, HostArray, OpError, Value
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import update_rules as rules
from ckptscope.runtime.kernels.indexing import checked_indices
from ckptscope.runtime.ops.tensorflow.variables import require_cell, require_same_shape
from ckptscope.runtime.registry import Adapter, tf_op
from ckptscope.runtime.state import Cell

_RULES: dict[str, tuple[Callable[..., rules.State], int]] = {
    "AdaMax": (rules.adamax, 3),
    "Adadelta": (rules.adadelta, 3),
    "Adagrad": (rules.adagrad, 2),
    "AdagradDA": (rules.adagrad_dual_averaging, 3),
    "AdagradV2": (rules.adagrad_with_epsilon, 2),
    "Adam": (rules.adam, 3),
    "AdamWithAmsgrad": (rules.amsgrad, 4),
    "AddSign": (rules.add_sign, 2),
    "CenteredRMSProp": (rules.centered_rms_prop, 4),
    "Ftrl": (rules.ftrl, 3),
    "FtrlV2": (rules.ftrl_with_shrinkage, 3),
    "GradientDescent": (rules.gradient_descent, 1),
    "KerasMomentum": (rules.keras_momentum, 2),
    "Momentum": (rules.momentum, 2),
    "PowerSign": (rules.power_sign, 2),
    "ProximalAdagrad": (rules.proximal_adagrad, 2),
    "ProximalGradientDescent": (rules.proximal_descent, 1),
    "RMSProp": (rules.rms_prop, 3),
}
"""Each rule, and how many variables it updates."""
_DENSE_ONLY = {"AdaMax", "Adam", "AdamWithAmsgrad", "AddSign", "GradientDescent", "PowerSign"}
_RESOURCE_ONLY = {"AdamWithAmsgrad", "KerasMomentum"}


def _rounds_without_repeats(indices: HostArray) -> Iterator[HostArray]:
    """Positions in `indices`, in groups that name no row twice: updates to one row follow each other."""
    left = np.arange(len(indices))
    while left.size:
        _, first = np.unique(indices[left], return_index=True)
        yield left[first]
        left = np.delete(left, first)


class _Update:
    """A rule as adapters. A sparse op has the inputs of the dense one, with `indices` after `grad`."""

    def __init__(self, rule: Callable[..., rules.State], count: int) -> None:
        self._rule = rule
        self._count = count
        self._parameters = list(inspect.signature(rule).parameters.values())
        names = [parameter.name for parameter in self._parameters[1:]]
        self.cells = tuple(names[:count])
        self._grad_at = names.index("grad") - count

    def adapter(self, *, sparse: bool) -> Adapter:
        def apply(ctx: OpContext, *inputs: Value, **attributes: Any) -> Cell:
            cells = list(map(require_cell, inputs[: self._count]))
            others = list(inputs[self._count :])
            indices = others.pop(self._grad_at + 1) if sparse else None
            self._apply(ctx, cells, others, indices, attributes)
            return cells[0]

        parameters = self._parameters.copy()
        if sparse:
            after_grad = self._count + self._grad_at + 2
            parameters.insert(after_grad, parameters[1].replace(name="indices"))
        # The registry reads an op's inputs and attributes from this.
        apply.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return apply

    def _apply(
        self,
        ctx: OpContext,
        cells: list[Cell],
        others: list[Array],
        indices: HostArray | None,
        attributes: Any,
    ) -> None:
        grad = others[self._grad_at]
        if any(value.ndim for at, value in enumerate(others) if at != self._grad_at):
            raise OpError("its hyperparameters must be scalars")
        dtype = cells[0].read().dtype
        state = [ctx.asarray(cell).astype(grad.dtype, copy=indices is not None) for cell in cells]
        for slot in state[1:]:
            require_same_shape(state[0], slot)
        if indices is None:
            require_same_shape(state[0], grad)
            state = list(self._rule(ctx.xp, *state, *others, **attributes))
        else:
            self._update_rows(ctx, state, others, indices, attributes)
        for cell, value in zip(cells, state, strict=True):
            cell.write(value.astype(dtype, copy=False))

    def _update_rows(
        self, ctx: OpContext, state: list[Array], others: list[Array], indices: HostArray, attributes: Any
    ) -> None:
        grad = others[self._grad_at]
        if indices.ndim != 1 or grad.shape != (len(indices), *state[0].shape[1:]):
            raise OpError("the gradient must have one row of the variable for each index")
        indices = checked_indices(np, indices, len(state[0]))
        for picked in _rounds_without_repeats(indices):
            rows = ctx.asarray(indices[picked])
            others[self._grad_at] = grad[ctx.asarray(picked)]
            updated = self._rule(ctx.xp, *(array[rows] for array in state), *others, **attributes)
            for array, values in zip(state, updated, strict=True):
                array[rows] = values


def _register(name: str, update: _Update) -> None:
    prefixes = ("Resource",) if name in _RESOURCE_ONLY else ("", "Resource")
    for kind in ("Apply",) if name in _DENSE_ONLY else ("Apply", "SparseApply"):
        names = (f"{prefix}{kind}{name}" for prefix in prefixes)
        tf_op(*names, cells=update.cells, host=("indices",))(update.adapter(sparse=kind != "Apply"))


for _name, (_rule, _count) in _RULES.items():
    _register(_name, _Update(_rule, _count))
