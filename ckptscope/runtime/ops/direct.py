"""Adapters for ops that have no attributes, and so nothing to translate."""

from collections.abc import Callable

from ckptscope.runtime.arrays import Array
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.registry import Adapter


def unary(function: str | Callable[..., Array]) -> Adapter:
    """An op that is the numpy function of this name, or a kernel `function(xp, x)`."""

    def adapter(ctx: OpContext, x: Array) -> Array:
        return getattr(ctx.xp, function)(x) if isinstance(function, str) else function(ctx.xp, x)

    return adapter


def binary(function: str | Callable[..., Array]) -> Adapter:
    """An op that is the numpy function of this name, or a kernel `function(xp, x, y)`."""

    def adapter(ctx: OpContext, x: Array, y: Array) -> Array:
        return getattr(ctx.xp, function)(x, y) if isinstance(function, str) else function(ctx.xp, x, y)

    return adapter
