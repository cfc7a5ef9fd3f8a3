"""`ckptscope extract`."""

from typing import Annotated

import typer

from ckptscope.analysis.run.request import Inputs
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
from ckptscope.cli.output import print_json, print_lines, warning
from ckptscope.cli.progress import progress_bar
from ckptscope.cli.run_options import SignatureOption, named_values
from ckptscope.render.extract import extract_lines
from ckptscope.transforms.extract.plan import Request
from ckptscope.transforms.extract.plan import extract as extract_part
from ckptscope.transforms.extract.port_types import parse_type

EXAMPLES = (
    "ckptscope extract whole_model.onnx --input 22 --output 28 -o part.onnx",
    "ckptscope extract model-330000 --output fc1/Relu -o features.pb",
    "ckptscope extract model.ckpt --output logits --feed is_training=false -o serve.pb",
)


def extract(
    outputs: Annotated[
        list[str],
        typer.Option("--output", metavar="T", help="A tensor that the part gives. May be repeated."),
    ],
    file: Annotated[
        str, typer.Option("-o", metavar="FILE", help="The .onnx file, or for TensorFlow the frozen .pb.")
    ],
    path: ModelArgument = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="T", help="A tensor that the part is fed. Default: the model's inputs."
        ),
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="T=TYPE", help="An input's or output's type, like float32[batch,?]."),
    ] = None,
    feed: Annotated[
        list[str] | None,
        typer.Option("--feed", metavar="T=VALUE", help="Fix a tensor, and drop the branches then not taken."),
    ] = None,
    signature: SignatureOption = None,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put ONNX weights in FILE.data. Default: above 2 GiB.")
    ] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """Save a part of the graph, with its weights, as a model of its own."""
    typed = named_values("--type", types, "'x=float32[batch,?]'")
    fixed = Inputs(typed=named_values("--feed", feed, "is_training=false"))
    request = Request(
        outputs, inputs or (), {name: parse_type(text) for name, text in typed.items()}, signature, fixed
    )
    with open_chosen(path, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as model:
        warn_of_problems(model)
        with progress_bar("Writing") as on_progress:
            part = extract_part(
                model, request, file, force=force, external_data=external_data, on_progress=on_progress
            )
    for message in part.warnings:
        warning(message)
    print_json(part.json()) if as_json else print_lines(extract_lines(part))
