"""`ckptscope timeline`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ckptscope.cli.opening import chosen_path
from ckptscope.cli.options import GraphOption, JobsOption, JsonFlag, MatchOption, ModelOption, SchedulerOption
from ckptscope.cli.output import (
    is_terminal,
    note,
    note_no_match,
    output_width,
    print_json,
    print_lines,
    screen_height,
    write,
)
from ckptscope.cli.progress import progress_bar, scanning
from ckptscope.cli.run_options import (
    DeviceOption,
    DimOption,
    FeedOption,
    FeedsOption,
    PreprocessOption,
    RandomInputsFlag,
    SeedOption,
    SignatureOption,
    TextOption,
    TokenizerOption,
    advising_on_feeds,
    chosen_inputs,
    note_choices,
)
from ckptscope.errors import UsageError

if TYPE_CHECKING:
    from ckptscope.analysis.timeline import Timeline

EXAMPLES = (
    "ckptscope timeline runs/today",
    "ckptscope timeline runs/today --match 'fc2/*'",
    "ckptscope timeline runs/today --fetch loss --feeds batch.npz",
    "ckptscope timeline runs/today --watch",
)
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def timeline(
    folder: Annotated[
        str | None,
        typer.Argument(
            metavar="[FOLDER]",
            help="A training folder, or one of its checkpoints. Default: $CKPTSCOPE_MODEL, else this folder.",
            show_default=False,
        ),
    ] = None,
    match: MatchOption = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option("--fetch", metavar="T", help="Compute this tensor at every checkpoint."),
    ] = None,
    feed: FeedOption = None,
    feeds: FeedsOption = None,
    preprocess: PreprocessOption = None,
    text: TextOption = None,
    tokenizer: TokenizerOption = None,
    random_inputs: RandomInputsFlag = False,
    seed: SeedOption = 0,
    dim: DimOption = None,
    signature: SignatureOption = None,
    device: DeviceOption = "cpu",
    graph: GraphOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow a live run, until Ctrl-C.")] = False,
    interval: Annotated[
        float,
        typer.Option("--interval", metavar="SECONDS", min=0.05, max=86400, help="How often --watch looks."),
    ] = 2.0,
    show_all: Annotated[bool, typer.Option("--all", help="Plot every scalar and list every tensor.")] = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Show a training run's scalars and weights across its steps, and when it went wrong."""
    from ckptscope.analysis.run.request import RunRequest
    from ckptscope.analysis.timeline import Watcher, timeline_of
    from ckptscope.analysis.timeline.fetching import Fetcher
    from ckptscope.render.timeline.report import timeline_report
    from ckptscope.runtime.memory import within_free_memory

    if not fetch and (
        feed or feeds or preprocess or text or tokenizer or random_inputs or dim or signature or graph
    ):
        raise UsageError("inputs and a graph are for computing a tensor", hint="Name one with --fetch.")
    inputs = chosen_inputs(feed, feeds, random_inputs, seed, dim, signature, preprocess, text, tokenizer)
    fetcher = Fetcher(RunRequest(fetch, inputs, device=device), graph) if fetch else None

    def with_fetches(found: Timeline) -> Timeline:
        if fetcher is None:
            return found
        if not (found.checkpoints or watch):
            raise UsageError(
                "has no checkpoints to compute from", where=found.folder, hint="Leave out --fetch."
            )
        is_first = fetcher.first_report is None
        with progress_bar("Running") as on_progress, advising_on_feeds(), within_free_memory(device):
            found = fetcher.added_to(found, on_progress)
        if is_first and fetcher.first_report is not None:
            note_choices(fetcher.first_report.notes, fetcher.first_report.random_inputs)
        return found

    def show(found: Timeline) -> None:
        if match and found.checkpoints and not found.tensors:
            note_no_match(match)
        if as_json:
            print_json(found.json())
            return
        is_folded = is_terminal() and not show_all
        height = screen_height() if watch and is_folded else None
        if watch:
            write(_CLEAR_SCREEN if is_terminal() else "\n")
        all_roles = show_all or bool(match)
        print_lines(
            timeline_report(found, output_width(), is_folded=is_folded, height=height, all_roles=all_roles)
        )

    def refresh() -> Timeline:
        with scanning("Reading", jobs, scheduler) as scanner:
            found = watcher.refresh(scanner)
        return with_fetches(found)

    path = chosen_path(folder, model_option)
    if watch:
        with Watcher(path, match=match) as watcher:
            for found in _changes(refresh, interval):
                show(found)
                note(f"updated at {time.strftime('%X')}; Ctrl-C stops watching")
    else:
        with scanning("Reading", jobs, scheduler) as scanner:
            found = timeline_of(path, match=match, scanner=scanner)
        show(with_fetches(found))


def _changes(refresh: Callable[[], Timeline], interval: float) -> Iterator[Timeline]:
    """The timeline, whenever it or the terminal's size is new."""
    shown = None
    while True:
        found = refresh()
        if (now := (found, output_width(), screen_height())) != shown:
            shown = now
            yield found
        time.sleep(interval)
