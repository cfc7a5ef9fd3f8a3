"""Help pages: plain text that ends in examples, and that says nothing in Python's words."""

import re
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

from ckptscope.cli.parsing import QuickParsing


class _WithExamples:
    epilog: str | None
    """One command line a line."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for example in (self.epilog or "").splitlines():
                formatter.write(f"  {example}\n")


class Program(_WithExamples, QuickParsing, TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            summaries = {name: (each.help or "").partition("\n\n")[0] for name, each in self.commands.items()}
            formatter.write_dl(list(summaries.items()))


class Command(_WithExamples, QuickParsing, TyperCommand):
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
