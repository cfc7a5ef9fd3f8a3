"""`ckptscope diff`."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from ckptscope.analysis.run.request import Inputs
from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import FollowLinksFlag, JobsOption, JsonFlag, MatchOption, SchedulerOption
from ckptscope.cli.output import ExitCode, is_terminal, output_width, print_json, print_lines
from ckptscope.cli.progress import progress_bar, scanning
from ckptscope.cli.run_options import (
    DeviceOption,
    DimOption,
    FeedOption,
    FeedsOption,
    RandomInputsFlag,
    SeedOption,
    SignatureOption,
    chosen_inputs,
    note_choices,
)
from ckptscope.errors import UsageError
from ckptscope.model import Model
from ckptscope.readers import open_model

if TYPE_CHECKING:
    from ckptscope.analysis.diff.weights import WeightsDiff

EXAMPLES = (
    "ckptscope diff model.ckpt-1000 model.ckpt-2000",
    "ckptscope diff model.ckpt model.safetensors --pair auto",
    "ckptscope diff model.ckpt model.onnx --run --random-inputs",
)


class PairBy(StrEnum):
    NAME = "name"
    AUTO = "auto"


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The model to compare from.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="The model to compare to.", show_default=False)],
    match: MatchOption = None,
    pair: Annotated[
        PairBy,
        typer.Option(
            "--pair", metavar="name|auto", help="With auto, pair by content too, through transposes."
        ),
    ] = PairBy.NAME,
    run: Annotated[
        bool, typer.Option("--run", help="Run both on one input, and find where they part.")
    ] = False,
    rtol: Annotated[
        float | None,
        typer.Option(
            "--rtol", metavar="R", min=0, help="Relative tolerance. Default: 0; with --run, rounding."
        ),
    ] = None,
    atol: Annotated[
        float | None, typer.Option("--atol", metavar="A", min=0, help="Absolute tolerance.")
    ] = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option(
            "--fetch", metavar="T", help="Run up to this tensor, of either model. Default: the outputs."
        ),
    ] = None,
    feed: FeedOption = None,
    feeds: FeedsOption = None,
    random_inputs: RandomInputsFlag = False,
    seed: SeedOption = 0,
    dim: DimOption = None,
    signature: SignatureOption = None,
    device: DeviceOption = "cpu",
    graph: Annotated[
        str | None, typer.Option("--graph", metavar="FILE", help="A graph for whichever checkpoint has none.")
    ] = None,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="Open the browser.")] = False,
    as_json: JsonFlag = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    follow_links: FollowLinksFlag = False,
) -> None:
    """Compare two models' weights and graphs or, with --run, what they compute."""
    if not run and (fetch or feed or feeds or random_inputs or dim or signature):
        raise UsageError("inputs and fetches are for comparing runs", hint="Add --run.")
    if run and match:
        raise UsageError("--match chooses weights, not activations", hint="With --run, use --fetch.")
    if interactive and (run or as_json):
        raise UsageError(f"{'--run' if run else '--json'} does not go with -i", hint="Leave one out.")
    with _open(a, graph, follow_links) as ours, _open(b, graph, follow_links) as theirs:
        if interactive:
            from ckptscope.cli.browse import browse_diff

            browse_diff(ours, theirs, match, pair.value, rtol or 0, atol or 0, follow_links=follow_links)
            return
        if run:
            inputs = chosen_inputs(feed, feeds, random_inputs or not (feed or feeds), seed, dim, signature)
            equal = _compare_runs(ours, theirs, inputs, fetch or (), rtol, atol, device, as_json)
        else:
            from ckptscope.analysis.diff.weights import diff_weights

            with scanning("Comparing", jobs, scheduler) as scanner:
                result = diff_weights(
                    ours,
                    theirs,
                    match=match,
                    pairing=pair.value,
                    rtol=rtol or 0,
                    atol=atol or 0,
                    scanner=scanner,
                )
            _print_weights(result, as_json)
            equal = result.equal
    raise typer.Exit(ExitCode.OK if equal else ExitCode.FINDING)


def _open(path: str, graph: str | None, follow_links: bool) -> Model:
    model = open_chosen(path, follow_links=follow_links)
    if graph is not None and model.graph is None:
        model.close()
        model = open_model(path, graph=graph, follow_links=follow_links)
    warn_of_problems(model)
    return model


def _print_weights(result: WeightsDiff, as_json: bool) -> None:
    """A tensor that cannot be read is an error, once all else has been shown."""
    from ckptscope.render.diff.json import diff_json
    from ckptscope.render.diff.weights import diff_lines

    if as_json:
        print_json(diff_json(result))
    else:
        print_lines(diff_lines(result, output_width(), is_fitted=is_terminal()))
    if error := next(filter(None, (each.error for each in result.pairs)), None):
        raise error


def _compare_runs(
    a: Model,
    b: Model,
    inputs: Inputs,
    fetches: Sequence[str],
    rtol: float | None,
    atol: float | None,
    device: str,
    as_json: bool,
) -> bool:
    from ckptscope.analysis.diff.run import diff_run
    from ckptscope.render.diff.run import run_diff_json, run_diff_lines

    with progress_bar("Running") as on_progress:
        result = diff_run(
            a, b, inputs, fetches=fetches, rtol=rtol, atol=atol, device=device, on_progress=on_progress
        )
    note_choices(result.notes, result.random_inputs)
    if as_json:
        print_json(run_diff_json(result))
    else:
        print_lines(run_diff_lines(result))
    return result.equal
