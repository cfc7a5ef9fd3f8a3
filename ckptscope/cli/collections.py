"""`ckptscope collections`."""

from typing import Annotated

import typer

from ckptscope.cli.opening import open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    GraphOption,
    JsonFlag,
    ModelArgument,
    ModelOption,
)
from ckptscope.cli.output import note, print_json, print_lines, screen_height
from ckptscope.errors import unknown_name
from ckptscope.render.collections import collection_lines, plain_item

EXAMPLES = (
    "ckptscope collections model-330000",
    "ckptscope collections model-330000 --key trainable_variables --scope 'fc[12]'",
)
_MIN_SHOWN = 10


def collections(
    model: ModelArgument = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only this collection.")] = None,
    scope: Annotated[
        str | None,
        typer.Option("--scope", metavar="REGEX", help="Only the items whose name starts with a match."),
    ] = None,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
) -> None:
    """List a graph's collections, as tf.get_collection does."""
    with open_chosen(model, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as opened:
        warn_of_problems(opened)
        keys = list(opened.collections) if key is None else [key]
        found = {each: opened.get_collection(each, scope) for each in keys}
    if not opened.collections:
        note("this model has no collections; TensorFlow keeps them in a .meta file or a SavedModel")
    elif key is not None and key not in opened.collections:
        unknown = unknown_name("collection", key, opened.collections)
        note(f"{unknown.message}. {unknown.hint}")
    if as_json:
        print_json({"collections": {each: list(map(plain_item, items)) for each, items in found.items()}})
        return
    height = screen_height()
    is_long = height is not None and key is None and sum(map(len, found.values())) > 2 * height
    print_lines(collection_lines(found, _MIN_SHOWN if is_long else None))
