"""`ckptscope get-tensor`."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any

import typer

from ckptscope.analysis.inspect.entries import entries_of
from ckptscope.analysis.report import tensor_json
from ckptscope.analysis.stats.describe import stats
from ckptscope.analysis.values.selection import Selection, select
from ckptscope.cli.opening import chosen_path, open_chosen, warn_of_problems
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    ForceFlag,
    GraphOption,
    JobsOption,
    JsonFlag,
    ModelOption,
    SchedulerOption,
)
from ckptscope.cli.output import note, output_width, print_json, print_lines
from ckptscope.cli.progress import progress_bar, scanning
from ckptscope.errors import CkptscopeError, UsageError, quote_names
from ckptscope.escaping import command_line
from ckptscope.model import Model, Role, Tensor
from ckptscope.readers import open_model
from ckptscope.render.inspect.summary import quantization_lines, scheme_line, tensor_heading
from ckptscope.render.layout.lines import Line, sections
from ckptscope.render.tensor.stats import stats_panel
from ckptscope.render.tensor.values import all_value_lines, is_elided, value_lines
from ckptscope.sources import is_url
from ckptscope.writers.tensor_file import save_tensor

EXAMPLES = (
    "ckptscope get-tensor model-330000 fc1/W --stats",
    "ckptscope get-tensor model-330000 'fc1/W[0, :5]'",
    "ckptscope get-tensor model.safetensors embed.weight --axis 0",
    "ckptscope get-tensor fc1/W -o weights.npy",
)
_MAX_JSON_VALUES = 1_000_000


def get_tensor(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL] NAME",
            help="The model, if it is not the default one, and a tensor's name with an optional numpy index.",
            show_default=False,
        ),
    ] = None,
    with_stats: Annotated[bool, typer.Option("--stats", help="Show statistics and a histogram.")] = False,
    axis: Annotated[
        int | None,
        typer.Option("--axis", metavar="N", help="Find the dead and outlying slices along an axis."),
    ] = None,
    spectrum: Annotated[bool, typer.Option("--spectrum", help="Show its rank and singular values.")] = False,
    show_all: Annotated[bool, typer.Option("--all", help="Show every value, however many.")] = False,
    dequantize: Annotated[
        bool, typer.Option("--dequantize", help="Give a quantized weight's real values, not its codes.")
    ] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Save as .npy, .csv or .txt.")
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Show a tensor's values or statistics, or save it."""
    path, name = _model_and_name(words or [], model_option)
    with open_chosen(path, model_option, graph=graph, follow_links=follow_links, adapter=adapter) as model:
        if name is None:
            raise _name_needed(model)
        selection = select(model, name, real=dequantize or spectrum or axis is not None)
        tensor = selection.tensor
        tensor.check_readable()
        warn_of_problems(model)
        result = tensor_json(tensor)
        usage = model.usage.get(selection.source.name)
        source = selection.source
        is_real = source.name in model.quantized and source is model.weights[source.name]
        if quantization := usage.quantization if usage and not is_real else None:
            result["quantization"] = quantization
        about = (
            [scheme_line(model.quantized[source.name])] if is_real else [*quantization_lines(quantization)]
        )
        if not is_real:
            _note_codes(model, source)
        if output is not None:
            _save(tensor, output, model, force=force)
            result["output"] = output
        if with_stats:
            with scanning("Reading", jobs, scheduler) as scanner:
                result["stats"] = stats(tensor, scanner=scanner)
        found, structure = _structure(tensor, axis, spectrum, jobs, scheduler)
        result |= found
        with_values = show_all or not (with_stats or output or found)
        if as_json:
            print_json(result | ({"values": _json_values(tensor, show_all)} if with_values else {}))
        elif with_stats or with_values or found:
            panel = stats_panel(result["stats"], output_width()) if with_stats else ()
            heading = [tensor_heading(tensor), *about]
            print_lines(sections(heading, _values(tensor, show_all, with_values), panel, *structure))
        _note_what_is_unverified(selection, edges_only=with_values and not (show_all or as_json))


def _structure(
    tensor: Tensor, axis: int | None, spectrum: bool, jobs: int | None, scheduler: str | None
) -> tuple[dict[str, Any], list[Iterable[Line]]]:
    """As JSON, and as sections of text."""
    found: dict[str, Any] = {}
    parts: list[Iterable[Line]] = []
    if axis is None and not spectrum:
        return found, parts
    from ckptscope.analysis.stats.slices import slices_of
    from ckptscope.analysis.stats.spectrum import spectrum_of
    from ckptscope.render.tensor.structure import slice_lines, spectrum_lines

    if axis is not None:
        with scanning("Reading", jobs, scheduler) as scanner:
            slices = slices_of(tensor, axis, scanner)
        found["slices"] = slices.json()
        parts.append(slice_lines(slices, output_width()))
    if spectrum:
        with progress_bar("Reading") as on_progress:
            values = spectrum_of(tensor, on_progress)
        found |= values.json()
        parts.append(spectrum_lines(values, output_width()))
    return found, parts


def _note_codes(model: Model, stored: Tensor) -> None:
    for weight in model.schemes.values():
        if weight.stored[0] == stored.name and stored.dtype.block == 1:
            without = ", without the adapter" if weight.is_adapted else ""
            note(f"these are the stored codes ({weight.scheme}){without}; --dequantize gives the real values")


def _model_and_name(words: list[str], model_option: str | None) -> tuple[str | None, str | None]:
    if len(words) > 2:
        raise UsageError(
            f"expected a model and one name, found {quote_names(words)}",
            hint="Put quotes around a name with an index: 'fc1/W[0, :5]'.",
        )
    if len(words) == 2:
        return words[0], words[1]
    if words and model_option is None and _is_model(words[0]) and not _is_in_default_model(words[0]):
        return words[0], None
    return None, words[0] if words else None


def _is_model(word: str) -> bool:
    if is_url(word):
        return True
    with suppress(CkptscopeError):
        open_model(word).close()
        return True
    return os.path.isfile(word)


def _is_in_default_model(word: str) -> bool:
    with suppress(CkptscopeError), open_model(chosen_path(None)) as model:
        select(model, word)
        return True
    return False


def _name_needed(model: Model) -> UsageError:
    entries = sorted(entries_of(model, real=True), key=lambda entry: entry.role is not Role.PARAMETER)
    names = quote_names(entry.name for entry in entries)
    hint = f"It has {names}; `{command_line('inspect', model.path)}` lists them."
    return UsageError("a tensor's name is needed", where=model.path, hint=hint if entries else "It has none.")


def _save(tensor: Tensor, path: str, model: Model, *, force: bool) -> None:
    with progress_bar("Saving") as on_progress:
        notes = save_tensor(tensor, path, force=force, inputs=model.sources, on_progress=on_progress)
    note(*notes, f"saved {tensor.name} to {path}")


def _json_values(tensor: Tensor, show_all: bool) -> Any:
    count = math.prod(takewhile(bool, tensor.shape))
    if count > _MAX_JSON_VALUES and not show_all:
        raise UsageError(
            f"has {count:,} {'values' if tensor.size else 'empty rows'}, which is a lot of JSON",
            where=f"tensor {tensor.name!r}",
            hint="Pass --all for all of them, index a part, or ask for --stats.",
        )
    return tensor.numpy().tolist()


def _values(tensor: Tensor, show_all: bool, wanted: bool) -> Iterable[Line]:
    if not wanted:
        return ()
    return (all_value_lines if show_all else value_lines)(tensor, output_width())


def _note_what_is_unverified(selection: Selection, *, edges_only: bool) -> None:
    tensor = selection.tensor
    skips_middle = edges_only and is_elided(tensor) and not tensor.slices_are_read_whole
    if selection.skips_checksum or (skips_middle and tensor.storage.has_checksum):
        note("these values are unverified: the checksum covers the whole tensor, and only a part was read")
