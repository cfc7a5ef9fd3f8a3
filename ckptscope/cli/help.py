"""Typer's commands, with help that is plain text, ends in examples, and says nothing in Python's words."""

import math
import re
from typing import Any

from typer import BadParameter
from typer.core import TyperArgument, TyperCommand, TyperGroup


class _WithExamples:
    epilog: str | None
    """One command line a line."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for example in (self.epilog or "").splitlines():
                formatter.write(f"  {example}\n")


class Program(_WithExamples, TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            summaries = {name: (each.help or "").partition("\n\n")[0] for name, each in self.commands.items()}
            formatter.write_dl(list(summaries.items()))


class Command(_WithExamples, TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        # NaN is outside no range, and as a tolerance or a bound it would let every value pass.
        for parameter in self.params:
            value = ctx.params.get(parameter.name)
            if isinstance(value, float) and math.isnan(value):
                raise BadParameter("nan is not a number.", param_hint=repr(parameter.opts[0]))
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(_shown(each) for each in self.params if isinstance(each, TyperArgument)), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections.setdefault("Arguments", []).append((_shown(parameter), parameter.help or ""))
            elif record := parameter.get_help_record(ctx):
                without_range = re.sub(r"\s+\[x[<>=]+[\d.]+\]$|; x[<>=]+[\d.]+(?=\]$)", "", record[1])
                sections.setdefault("Options", []).append((record[0], without_range))
        for title, records in sorted(sections.items()):
            with formatter.section(title):
                formatter.write_dl(records)


def _shown(argument: TyperArgument) -> str:
    return argument.metavar or (argument.name or "").upper()
