"""`ckptscope inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from ckptscope.analysis.inspect.entries import entries_of, matching, totals_by_role
from ckptscope.analysis.inspect.report import Listing
from ckptscope.analysis.inspect.scopes import Order, Scope, scope_tree
from ckptscope.cli.opening import open_chosen
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    GraphOption,
    JobsOption,
    JsonFlag,
    MatchOption,
    ModelArgument,
    ModelOption,
    SchedulerOption,
)
from ckptscope.cli.output import (
    ExitCode,
    note,
    note_no_match,
    output_width,
    print_error,
    print_json,
    print_lines,
    screen_height,
)
from ckptscope.cli.progress import scanning
from ckptscope.errors import UsageError
from ckptscope.render.inspect.scopes import Fold, fold_to_fit, scope_table
from ckptscope.render.inspect.summary import about_lines, constant_lines, heading, problem_lines, totals_table
from ckptscope.render.layout.lines import Line, dim, sections

if TYPE_CHECKING:
    from ckptscope.analysis.inspect.report import StatsByTensor

EXAMPLES = (
    "ckptscope inspect model-330000",
    "ckptscope inspect runs/today --depth 1 --sort size",
    "ckptscope inspect model.onnx --match '*bias*' --stats",
)
_MIN_ROWS = 8
_TOLERATED_ROWS = 80
"""A list this long is easier to scroll than to unfold."""
_MAX_ERRORS = 5


def inspect(
    model: ModelArgument = None,
    match: MatchOption = None,
    depth: Annotated[
        int | None, typer.Option("--depth", metavar="N", min=1, help="Show only N levels of scopes.")
    ] = None,
    sort: Annotated[Order, typer.Option("--sort", help="The order within each scope.")] = "name",
    with_stats: Annotated[
        bool, typer.Option("--stats", help="Read the tensors, for their statistics.")
    ] = False,
    show_all: Annotated[bool, typer.Option("--all", help="Do not fold a long list to the screen.")] = False,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="Open the browser.")] = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Summarize a model: its totals, tensors, graph and problems."""
    if interactive:
        if as_json:
            raise UsageError("--json does not go with -i", hint="Leave one out.")
        from ckptscope.cli.browse import browse_chosen

        browse_chosen(model, model_option, graph, follow_links, adapter, match or (), sort)
        return
    with open_chosen(model, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as opened:
        entries = entries_of(opened, real=True)
        tree = scope_tree(matching(entries, match), sort)
        if match and not tree.children:
            note_no_match(match)
        stats = _read_stats(tree, jobs, scheduler, for_json=as_json) if with_stats else None
    listing = Listing(opened, entries, tree, sort, stats)
    if as_json:
        print_json(listing.json())
    else:
        print_lines(_report(listing, Fold(depth) if depth or show_all or with_stats else None))
    errors = listing.errors
    for error in errors[:_MAX_ERRORS]:
        print_error(error)
    if len(errors) > _MAX_ERRORS:
        note(f"{len(errors):,} tensors in all cannot be read")
    raise typer.Exit(ExitCode.FAILED if errors else ExitCode.OK)


def _read_stats(tree: Scope, jobs: int | None, scheduler: str | None, *, for_json: bool) -> StatsByTensor:
    from ckptscope.analysis.stats.describe import stats_of_each

    tensors = [entry.tensor for entry in tree.entries()]
    if for_json:  # It lists the stored tensors too.
        tensors += dict.fromkeys(each for entry in tree.entries() for each in entry.stored)
    with scanning("Reading", jobs, scheduler) as scanner:
        results = stats_of_each(tensors, distribution=for_json, scanner=scanner)
        return dict(zip(tensors, results, strict=True))


def _report(listing: Listing, fold: Fold | None) -> Iterator[Line]:
    """With no fold given, the list is folded if it is long and is shown on a terminal."""
    model, entries, tree = listing.model, listing.entries, listing.tree
    width, height = output_width(), screen_height()
    matched = tree.totals if tree.totals.tensors < len(entries) else None
    totals = totals_table(totals_by_role(entries), matched)
    above = list(sections(heading(model), chain(totals, constant_lines(model, width))))
    below = list(sections(about_lines(model, width), problem_lines(model.problems)))
    advice: list[Line] = []
    if fold is None and height is not None:
        screenful = max(height - len(above) - len(below) - 6, _MIN_ROWS)
        from ckptscope.analysis.inspect.repeats import with_repeats_joined

        tree = with_repeats_joined(tree)
        fold = fold_to_fit(tree, width, screenful, max(screenful, _TOLERATED_ROWS))
        if fold != Fold() or sum(1 for _ in tree.entries()) < tree.totals.tensors:
            advice.append(dim("Folded. See more with --all, --depth N or --match GLOB, or browse with -i."))
    table = scope_table(tree, fold or Fold(), width=width if height else None, stats=listing.stats)
    return sections(above, chain(table, advice), below)
