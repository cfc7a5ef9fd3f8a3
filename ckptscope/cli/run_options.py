"""The options by which a run gets its feeds and its device."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ckptscope.analysis.run.feed_values import file_kind, load_arrays
from ckptscope.analysis.run.random_inputs import RandomInput
from ckptscope.analysis.run.request import Inputs
from ckptscope.cli.output import note
from ckptscope.errors import MissingFeedError, NodeError, UsageError
from ckptscope.render.run.results import random_input_text

FeedOption = Annotated[
    list[str] | None,
    typer.Option(
        "--feed",
        metavar="[T=]VALUE",
        help="A number, a list, or a picture, .wav, .csv, .json, .npy or .pb file.",
    ),
]
FeedsOption = Annotated[
    str | None,
    typer.Option("--feeds", metavar="F.npz", help="Arrays by name, or a folder of ONNX test data."),
]
PreprocessOption = Annotated[
    str | None,
    typer.Option(
        "--preprocess",
        metavar="P",
        help="For pixels: 0..1 (default), 0..255, -1..1, imagenet, caffe or standardize.",
    ),
]
TextOption = Annotated[
    list[str] | None, typer.Option("--text", metavar="TEXT", help="Tokenize this, and feed its ids and mask.")
]
TokenizerOption = Annotated[
    str | None,
    typer.Option("--tokenizer", metavar="FILE", help="Default: the tokenizer.json near the model."),
]
RandomInputsFlag = Annotated[
    bool, typer.Option("--random-inputs", help="Make up the inputs that are not fed.")
]
SeedOption = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="Seed for all that is random.")]
DimOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dim", metavar="NAME=N", help="Size a random input's dimension: its name, batch, or T[AXIS]."
    ),
]
SignatureOption = Annotated[
    str | None,
    typer.Option("--signature", metavar="S", help="The signature to use. Default: serving_default."),
]


DeviceOption = Annotated[str, typer.Option("--device", metavar="cpu|cuda[:N]|auto", help="Where to compute.")]


def chosen_inputs(
    feed: list[str] | None,
    feeds: str | None,
    random: bool,
    seed: int,
    dim: list[str] | None,
    signature: str | None,
    preprocess: str | None,
    text: list[str] | None,
    tokenizer: str | None,
) -> Inputs:
    values = load_arrays(feeds) if feeds is not None else {}
    files = [each for each in feed or () if os.path.isfile(each) or (file_kind(each) and "=" not in each)]
    typed = named_values(
        "--feed", [each for each in feed or () if each not in files], "'x=[1, 2]' or cat.jpg"
    )
    return Inputs(
        values, typed, random, seed, chosen_sizes(dim), signature, files, preprocess, text or (), tokenizer
    )


def chosen_sizes(dim: list[str] | None) -> dict[str, int]:
    sizes = {}
    for name, size in named_values("--dim", dim, "batch=8").items():
        if not re.fullmatch(r"[0-9]{1,12}", size.strip()):
            raise UsageError(
                f"--dim {name} must be a whole number, not {size!r}", hint="For example: batch=8."
            )
        sizes[name] = int(size)
    return sizes


def note_choices(notes: Iterable[str], random_inputs: Iterable[RandomInput]) -> None:
    """Say what a run chose on the user's behalf."""
    note(*notes, *(f"random input {random_input_text(item)}" for item in random_inputs))


def named_values(option: str, texts: list[str] | None, example: str) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals or not (name := name.strip()):
            raise UsageError(
                f"{option} takes NAME=VALUE, not {text!r}", hint=f"For example: {option} {example}."
            )
        if name in pairs:
            raise UsageError(f"{option} names {name!r} twice", hint="Leave one out.")
        pairs[name] = value
    return pairs


def parse_size(text: str) -> int:
    """Bytes from `512M` or `8GiB`."""
    match = re.fullmatch(r"(?i)\s*(\d{1,15}(?:\.\d+)?)\s*([KMGT]?)(?:i?B)?\s*", text)
    if match is None or not float(match[1]):
        raise UsageError(f"{text!r} is not a size", hint="Write it like 512M or 8G.")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2].upper() or " ")))


@contextmanager
def advising_on_feeds() -> Iterator[None]:
    """Add the options that help with a run's errors, and that a session has no keywords for."""
    try:
        yield
    except MissingFeedError as error:
        error.hint = f"{error.hint} Use --feed NAME=VALUE, or --random-inputs."
        raise
    except NodeError as error:
        error.hint = f"{error.hint} `ckptscope run --trace` shows each node before this one."
        raise
