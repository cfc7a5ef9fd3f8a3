"""`ckptscope diff`."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    JobsOption,
    JsonFlag,
    MatchOption,
    SchedulerOption,
)
from ckptscope.cli.output import exit_with, is_terminal, note, output_width, print_json, print_lines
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
from ckptscope.model import Model
from ckptscope.readers import open_model

if TYPE_CHECKING:
    from ckptscope.analysis.diff.run.report import RunDiff
    from ckptscope.analysis.diff.weights import WeightsDiff
    from ckptscope.tui.workspace import RunOptions

EXAMPLES = (
    "ckptscope diff model.ckpt-1000 model.ckpt-2000",
    "ckptscope diff model.ckpt model.safetensors --pair auto",
    "ckptscope diff hf-folder model-Q4_K_M.gguf --faithful",
    "ckptscope diff model.ckpt model.onnx --run",
    "ckptscope diff model.onnx int8.onnx --run --layers --data pictures",
    "ckptscope diff model.onnx --run --simulate float16",
)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The model to compare from.", show_default=False)],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The model to compare to.", show_default=False)
    ] = None,
    match: MatchOption = None,
    pair: Annotated[
        Literal["name", "auto"],
        typer.Option(
            "--pair", metavar="name|auto", help="With auto, pair by content too, through transposes."
        ),
    ] = "name",
    faithful: Annotated[
        bool, typer.Option("--faithful", help="Accept what layout, rounding or quantization explains.")
    ] = False,
    top: Annotated[
        int | None, typer.Option("--top", metavar="N", min=1, help="List only the N largest differences.")
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="List every pair, or every layer.")] = False,
    run: Annotated[
        bool, typer.Option("--run", help="Run both, and find the first layer whose output differs.")
    ] = False,
    rtol: Annotated[
        float | None,
        typer.Option(
            "--rtol",
            metavar="R",
            min=0,
            help="Relative tolerance. Default: exact for weights. With --run, rounding error is allowed.",
        ),
    ] = None,
    atol: Annotated[
        float | None, typer.Option("--atol", metavar="A", min=0, help="Absolute tolerance.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="PATH", help="Real samples: a folder of files, or an .npz."),
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Show where a quantized model loses accuracy.")
    ] = False,
    min_sqnr: Annotated[
        float | None, typer.Option("--min-sqnr", metavar="DB", help="Pass if each output has this SQNR.")
    ] = None,
    min_top1: Annotated[
        float | None,
        typer.Option("--min-top1", metavar="SHARE", help="Pass if this share of top classes agree."),
    ] = None,
    simulate: Annotated[
        str | None,
        typer.Option(
            "--simulate", metavar="float16|bfloat16|int8", help="In place of B, use A at this precision."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option("--keep", metavar="GLOB", help="With --simulate, nodes to leave in float32."),
    ] = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option(
            "--fetch", metavar="T", help="Run up to this tensor, of either model. Default: the outputs."
        ),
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
    graph: Annotated[
        str | None, typer.Option("--graph", metavar="FILE", help="A graph for whichever checkpoint has none.")
    ] = None,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="Open the browser.")] = False,
    as_json: JsonFlag = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Compare two models' weights and graphs or, with --run, what they compute."""
    for_runs = {
        "--fetch": fetch, "--feed": feed, "--feeds": feeds, "--text": text, "--preprocess": preprocess,
        "--tokenizer": tokenizer, "--random-inputs": random_inputs, "--dim": dim, "--signature": signature,
        "--data": data, "--layers": layers, "--simulate": simulate, "--keep": keep,
        "--min-sqnr": min_sqnr is not None, "--min-top1": min_top1 is not None,
    }  # fmt: skip
    if not run and (flag := next(filter(for_runs.get, for_runs), None)):
        raise UsageError(f"{flag} is for comparing runs", hint="Add --run.")
    if b is None and not simulate:
        raise UsageError("a second model is needed", hint="Name B, or use --run --simulate float16.")
    if run and (faithful or top):
        raise UsageError("--faithful and --top are for comparing weights", hint="Leave out --run.")
    if run and match:
        raise UsageError("--match chooses weights, not activations", hint="With --run, use --fetch.")
    if interactive and as_json:
        raise UsageError("--json does not go with -i", hint="Leave one out.")
    with (
        _open(a, graph, follow_links, adapter) as ours,
        nullcontext(ours) if b is None else _open(b, graph, follow_links) as theirs,
    ):

        def browse(runs: RunOptions | None) -> None:
            from ckptscope.cli.browse import browse_diff
            from ckptscope.tui.workspace import Comparison

            comparison = Comparison(theirs, match, pair, rtol or 0, atol or 0, runs, faithful)
            browse_diff(ours, comparison, graph=graph, follow_links=follow_links, adapter=adapter)

        if interactive and not run:
            browse(None)
            return
        result: RunDiff | WeightsDiff
        if run:
            from ckptscope.analysis.diff.run.accuracy import Bounds
            from ckptscope.analysis.diff.run.compare import Options, diff_run
            from ckptscope.render.diff.run import run_diff_lines
            from ckptscope.runtime.memory import within_free_memory

            inputs = chosen_inputs(
                feed,
                feeds,
                random_inputs or not (feed or feeds or text or data),
                seed,
                dim,
                signature,
                preprocess,
                text,
                tokenizer,
            )
            options = Options(data, layers, Bounds(min_sqnr, min_top1), simulate, keep or ())
            more: dict[str, Any] = {"fetches": fetch or (), "rtol": rtol, "atol": atol, "device": device}
            if interactive:
                from ckptscope.tui.workspace import RunOptions

                for each in (ours, theirs):
                    each.require_graph()
                browse(RunOptions(inputs, options, more))
                return
            with progress_bar("Running") as on_progress, advising_on_feeds(), within_free_memory(device):
                other = None if b is None else theirs
                result = diff_run(ours, other, inputs, options=options, on_progress=on_progress, **more)
            note_choices(result.notes, () if result.tried else result.random_inputs)
            lines = partial(run_diff_lines, result, output_width(), show_all=show_all or not is_terminal())
        else:
            from ckptscope.analysis.diff.weights import diff_weights
            from ckptscope.render.diff.weights import diff_lines

            with scanning("Comparing", jobs, scheduler) as scanner:
                result = diff_weights(
                    ours,
                    theirs,
                    match=match,
                    pairing=pair,
                    rtol=rtol or 0,
                    atol=atol or 0,
                    faithful=faithful,
                    scanner=scanner,
                )
            note(*result.notes)
            lines = partial(
                diff_lines, result, output_width(), is_fitted=is_terminal(), top=top, show_all=show_all
            )
        print_json(result.json()) if as_json else print_lines(lines())
    exit_with(result.verdict)


def _open(path: str, graph: str | None, follow_links: bool, adapter: str | None = None) -> Model:
    model = open_chosen(path, follow_links=follow_links, adapter=adapter)
    if graph is not None and model.graph is None:
        model.close()
        model = open_model(path, graph=graph, follow_links=follow_links, adapter=adapter)
    warn_of_problems(model)
    return model
