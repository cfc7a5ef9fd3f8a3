"""`ckptscope run`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.expectation import DEFAULT_ATOL, DEFAULT_RTOL
from ckptscope.analysis.run.feed_values import load_arrays
from ckptscope.analysis.run.labels import read_labels
from ckptscope.analysis.run.report import RunReport
from ckptscope.analysis.run.request import RunRequest
from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    ForceFlag,
    GraphOption,
    JsonFlag,
    ModelArgument,
    ModelOption,
)
from ckptscope.cli.output import ExitCode, note, output_width, print_error, print_json, print_lines
from ckptscope.cli.progress import progress_bar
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
    parse_size,
)
from ckptscope.errors import UsageError
from ckptscope.model import Model, Tensor
from ckptscope.progress import OnProgress
from ckptscope.render.layout.text import plural
from ckptscope.render.run.results import run_lines
from ckptscope.runtime.memory import within_free_memory
from ckptscope.runtime.session import DEFAULT_MAX_ITERATIONS
from ckptscope.writers.atomic import Inputs, atomic_file, check_target

if TYPE_CHECKING:
    from ckptscope.transforms.export.plan import Plan

EXAMPLES = (
    "ckptscope run logs/train --feed cat.jpg --top 2 --labels labels.txt",
    "ckptscope run model-330000 --fetch fc1/Relu --random-inputs",
    "ckptscope run model.onnx --feed x=batch.npy --first-nan",
    "ckptscope run model.ckpt --feeds data.npz --target train_op --steps 100",
)


def run(
    model: ModelArgument = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option(
            "--fetch", metavar="T", help="A tensor to compute, or a glob. Default: the model's outputs."
        ),
    ] = None,
    fetch_all: Annotated[bool, typer.Option("--fetch-all", help="Save every activation, with -o.")] = False,
    feed: FeedOption = None,
    feeds: FeedsOption = None,
    preprocess: PreprocessOption = None,
    text: TextOption = None,
    tokenizer: TokenizerOption = None,
    random_inputs: RandomInputsFlag = False,
    seed: SeedOption = 0,
    dim: DimOption = None,
    signature: SignatureOption = None,
    top: Annotated[
        int | None, typer.Option("--top", metavar="K", min=1, help="Show each row's K largest values.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option("--labels", metavar="FILE", help="The classes' names: one a line, or JSON.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option("--target", metavar="OP", help="An operation to run, such as a training step."),
    ] = None,
    steps: Annotated[int, typer.Option("--steps", metavar="N", min=1, help="How many times to run.")] = 1,
    save: Annotated[
        str | None, typer.Option("--save", metavar="PREFIX", help="Save a new checkpoint after the steps.")
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="List each node's shape, statistics and time.")
    ] = False,
    first_nan: Annotated[
        bool, typer.Option("--first-nan", help="Find the first Inf and the first NaN.")
    ] = False,
    expect: Annotated[
        str | None,
        typer.Option("--expect", metavar="FILE", help="Compare with an .npz, an .npy or ONNX test data."),
    ] = None,
    rtol: Annotated[
        float, typer.Option("--rtol", metavar="R", min=0, help="Relative tolerance.")
    ] = DEFAULT_RTOL,
    atol: Annotated[
        float, typer.Option("--atol", metavar="A", min=0, help="Absolute tolerance.")
    ] = DEFAULT_ATOL,
    init: Annotated[
        bool, typer.Option("--init", help="Initialize variables that the checkpoint lacks.")
    ] = False,
    device: DeviceOption = "cpu",
    device_memory: Annotated[
        str | None,
        typer.Option("--device-memory", metavar="SIZE", help="The most GPU memory to use, such as 8G."),
    ] = None,
    max_iterations: Annotated[
        int, typer.Option("--max-iterations", metavar="N", min=1, help="Stop a loop that runs for longer.")
    ] = DEFAULT_MAX_ITERATIONS,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="F.npz", help="Save the outputs.")
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Compute any tensors of the graph, running only what they need."""
    request = RunRequest(
        fetches=fetch or (),
        inputs=chosen_inputs(feed, feeds, random_inputs, seed, dim, signature, preprocess, text, tokenizer),
        targets=target or (),
        steps=steps,
        trace=trace,
        first_nan=first_nan,
        expected=None if expect is None else load_arrays(expect, "output"),
        rtol=rtol,
        atol=atol,
        init=init,
        device=device,
        device_memory=None if device_memory is None else parse_size(device_memory),
        max_iterations=max_iterations,
        top=top,
        labels=None if labels is None else read_labels(labels),
        keeps_variables=save is not None,
    )
    if fetch_all and output is None:
        raise UsageError(
            "--fetch-all saves to a file", hint="Add -o activations.npz, or list them with --trace."
        )
    if save is not None and not target:
        raise UsageError("--save has nothing to act on", hint="Name the training step with --target.")
    with open_chosen(model, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as opened:
        inputs: Inputs = [*opened.sources, *filter(None, (feeds, expect))]
        if output is not None:
            if not output.lower().endswith(".npz"):
                raise UsageError("outputs are saved as .npz", where=output, hint="End the name with .npz.")
            check_target(output, force=force, inputs=inputs)
        if save is not None:
            _checkpoint_plan(opened, save).target.check(force=force)
        warn_of_problems(opened)
        with progress_bar("Running") as on_progress, advising_on_feeds(), within_free_memory(device):
            if fetch_all and output is not None:
                report = _run_saving(opened, request, on_progress, output, force=force, inputs=inputs)
            else:
                report = run_model(opened, request, on_progress)
        note_choices(report.notes, report.random_inputs)
        if save is not None and report.trained is not None:
            from ckptscope.transforms.export.execute import write_export

            note(
                *write_export(_checkpoint_plan(report.trained, save), force=force),
                f"saved the checkpoint {save}",
            )
    if output is not None and report.failure is None and not fetch_all:
        _save(report, output, force=force, inputs=inputs)
    if as_json:
        print_json(report.json())
    else:
        print_lines(run_lines(report, output_width()))
    if report.failure is not None:
        print_error(report.failure)
        raise typer.Exit(ExitCode.FAILED)
    raise typer.Exit(ExitCode.FINDING if report.has_finding else ExitCode.OK)


def _checkpoint_plan(model: Model, prefix: str) -> "Plan":
    from ckptscope.transforms.export.plan import Request, plan_export

    if not model.variables:
        raise UsageError(
            "has no variables to save", where=model.path, hint="Open a checkpoint with its graph."
        )
    return plan_export(model, Request(prefix))


def _run_saving(
    model: Model,
    request: RunRequest,
    on_progress: OnProgress | None,
    path: str,
    *,
    force: bool,
    inputs: Inputs,
) -> RunReport:
    from ckptscope.writers.npz import NpzWriter

    archives: list[NpzWriter] = []

    @contextmanager
    def anew() -> Iterator[Callable[[Tensor], None]]:
        file.truncate(file.seek(0))
        with NpzWriter(file) as archive:
            archives.append(archive)
            yield archive.add

    with atomic_file(path, force=force, inputs=inputs) as file:
        report = run_model(model, replace(request, activations=anew), on_progress)
        if report.failure is not None:
            raise report.failure
    report.notes += [*archives[-1].notes, f"saved {plural(len(archives[-1].filelist), 'array')} to {path}"]
    return report


def _save(report: RunReport, path: str, *, force: bool, inputs: Inputs) -> None:
    from ckptscope.writers.npz import write_npz

    if not report.outputs:
        raise UsageError(
            "there is nothing to save", where=path, hint="Name tensors or variables with --fetch."
        )
    with atomic_file(path, force=force, inputs=inputs) as file:
        notes = write_npz(file, (output.tensor for output in report.outputs))
    note(*notes, f"saved {plural(len(report.outputs), 'array')} to {path}")
