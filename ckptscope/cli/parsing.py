"""A short cut through Typer's conversion of values.

Typer passes every value through pydantic, even one that was left out or is wanted as the text that it is.
Importing pydantic takes a third of a listing's time, and it refuses file names that are not UTF-8.
"""

from typing import Any


class QuickParsing:
    """For a command or a group. With a Typer that does not work this way, it changes nothing."""

    def parse_args(self: Any, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.get_params(ctx):
            if hasattr(parameter, "get_runtime_param"):
                converter = _Converter(parameter)
                parameter.get_runtime_param = lambda converter=converter: converter
        rest: list[str] = super().parse_args(ctx, args)  # type: ignore[misc]
        return rest


class _Converter:
    def __init__(self, parameter: Any) -> None:
        self._wanted = parameter.type_descriptor.annotation
        self._typers_own = parameter.get_runtime_param

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return () if param.multiple or param.nargs == -1 else None
        if type(value) is self._wanted and (self._wanted is str or value is param.default):
            return value
        if self._wanted == list[str]:
            return list(value)
        return self._typers_own().coerce(value, param=param, ctx=ctx)
