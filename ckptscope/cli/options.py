"""The arguments and options that commands share."""

from typing import Annotated

import typer

ModelArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODEL]",
        help="A model file, a checkpoint prefix or a folder. Default: $CKPTSCOPE_MODEL, else this folder.",
        show_default=False,
    ),
]
ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", metavar="MODEL", help="The model, as an option.")
]
GraphOption = Annotated[
    str | None,
    typer.Option("--graph", metavar="FILE", help="A .meta, .pb or .pbtxt for a checkpoint with no graph."),
]
FollowLinksFlag = Annotated[
    bool, typer.Option("--follow-links", help="Read data files that link out of the model's folder.")
]
AdapterOption = Annotated[
    str | None, typer.Option("--adapter", metavar="DIR", help="Apply a LoRA adapter to the (first) model.")
]
MatchOption = Annotated[
    list[str] | None,
    typer.Option(
        "--match", metavar="GLOB", help="Only the tensors whose name or scope matches. May be repeated."
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", metavar="N", min=1, help="Threads that read values. Default: one a core."),
]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Read values on this Dask cluster.")
]
