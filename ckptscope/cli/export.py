"""`ckptscope export`."""

from typing import Annotated

import typer

from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    ForceFlag,
    GraphOption,
    JsonFlag,
    MatchOption,
    ModelArgument,
    ModelOption,
)
from ckptscope.cli.output import note, print_json, print_lines, warning
from ckptscope.cli.progress import progress_bar
from ckptscope.errors import UsageError
from ckptscope.render.export import export_lines
from ckptscope.transforms.export.execute import dry_run_export, write_export
from ckptscope.transforms.export.plan import Plan, Request, plan_export

EXAMPLES = (
    "ckptscope export model-330000 -o slim.safetensors --drop-optimizer --dtype float16",
    "ckptscope export model-330000 -o renamed.ckpt --rename '/W$=/kernel' --dry-run",
    "ckptscope export model.onnx -o encoder.npz --match encoder",
)


def export(
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A .safetensors or .npz file, a prefix or a folder."
        ),
    ],
    path: ModelArgument = None,
    match: MatchOption = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option("--exclude", metavar="GLOB", help="Leave out the tensors that match. May be repeated."),
    ] = None,
    drop_optimizer: Annotated[
        bool, typer.Option("--drop-optimizer", help="Leave out the optimizer's state.")
    ] = False,
    renames: Annotated[
        list[str] | None,
        typer.Option("--rename", metavar="REGEX=TEXT", help="re.sub on each name. Several apply in order."),
    ] = None,
    variable_names: Annotated[
        bool, typer.Option("--variable-names", help="Use variables' names, not TensorFlow 2's object paths.")
    ] = False,
    dtype: Annotated[
        str | None, typer.Option("--dtype", metavar="T", help="Cast floats to this type, such as bfloat16.")
    ] = None,
    dequantize: Annotated[
        bool, typer.Option("--dequantize", help="Write quantized weights as their real values.")
    ] = False,
    shard_size: Annotated[
        str | None,
        typer.Option(
            "--shard-size", metavar="SIZE", help="Write a folder of shards of this size, such as 5GB."
        ),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="F", help="safetensors, npz or tf-checkpoint. Default: by the name."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and write nothing.")] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Select, rename and cast weights into a new file."""
    request = Request(
        output,
        format,
        match or (),
        exclude or (),
        drop_optimizer,
        variable_names,
        renames or (),
        dtype,
        dequantize,
        shard_size,
    )
    with open_chosen(path, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as model:
        warn_of_problems(model)
        plan = plan_export(model, request)
        for message in plan.warnings:
            warning(message)
        if dry_run:
            _dry_run(plan, force=force)
        else:
            with progress_bar("Exporting") as on_progress:
                notes = write_export(plan, force=force, on_progress=on_progress)
            note(*notes)
        if as_json:
            print_json(plan.json(dry_run=dry_run))
        else:
            print_lines(export_lines(plan, dry_run=dry_run))


def _dry_run(plan: Plan, *, force: bool) -> None:
    """What --force would get past is only a warning."""
    with progress_bar("Trying the casts") as on_progress:
        dry_run_export(plan, on_progress)
    try:
        plan.target.check(force=force)
    except UsageError as error:
        warning(error.summary, error.hint)
