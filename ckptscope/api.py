"""The analyses for Python. Each takes its command's options, and returns its JSON as dicts and lists."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from ckptscope import results
from ckptscope.analysis.report import plain_data
from ckptscope.analysis.scan.scanner import open_scanner
from ckptscope.arguments import check_arguments
from ckptscope.errors import CkptscopeError, UsageError
from ckptscope.model import Model
from ckptscope.readers import open_model

if TYPE_CHECKING:
    from ckptscope.analysis.run.request import Inputs

Path: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]


def check(
    model: Model | Path,
    *,
    restore_into: Model | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    graph: Path | None = None,
    follow_links: bool = False,
    adapter: Path | None = None,
) -> results.CheckResult:
    """Look for damage, NaN and Inf and, with `restore_into`, for why the model would not restore."""
    from ckptscope.analysis.check.health import check_model, check_unopened

    check_arguments(jobs=jobs, scheduler=scheduler)
    named = model if isinstance(model, str | os.PathLike) else None
    with ExitStack() as stack:
        try:
            (opened,) = stack.enter_context(_opened([model], graph, follow_links, adapter))
        except CkptscopeError as error:
            return cast(results.CheckResult, plain_data(check_unopened(named, error).json()))
        targets = stack.enter_context(
            _opened([] if restore_into is None else [restore_into], None, follow_links)
        )
        scanner = stack.enter_context(open_scanner(jobs, scheduler))
        report = check_model(opened, named=named, restore_into=next(iter(targets), None), scanner=scanner)
        return cast(results.CheckResult, plain_data(report.json()))


def diff(
    a: Model | Path,
    b: Model | Path,
    *,
    match: Names = (),
    pair: Literal["name", "auto"] = "name",
    rtol: float = 0.0,
    atol: float = 0.0,
    faithful: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    graph: Path | None = None,
    follow_links: bool = False,
    adapter: Path | None = None,
) -> results.DiffResult:
    """Compare two models' weights and graphs."""
    from ckptscope.analysis.diff.weights import diff_weights

    check_arguments({"pair": pair}, match=match, rtol=rtol, atol=atol, jobs=jobs, scheduler=scheduler)
    check_arguments(faithful=faithful)
    with _opened([a, b], graph, follow_links, adapter) as models, open_scanner(jobs, scheduler) as scanner:
        report = diff_weights(
            *models,
            match=_listed(match),
            pairing=pair,
            rtol=rtol or 0,
            atol=atol or 0,
            faithful=faithful,
            scanner=scanner,
        )
        return cast(results.DiffResult, plain_data(report.json()))


def diff_run(
    a: Model | Path,
    b: Model | Path | None = None,
    feeds: Mapping[str, Any] | Path | None = None,
    *,
    feed: Mapping[str, Any] | Path | None = None,
    preprocess: str | None = None,
    text: Names = (),
    tokenizer: Path | None = None,
    fetch: Names = (),
    random_inputs: bool = True,
    seed: int = 0,
    dim: Mapping[str, int] | None = None,
    signature: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    data: Path | None = None,
    layers: bool = False,
    min_sqnr: float | None = None,
    min_top1: float | None = None,
    simulate: Literal["float16", "bfloat16", "int8"] | None = None,
    keep: Names = (),
    device: str = "cpu",
    graph: Path | None = None,
    follow_links: bool = False,
    adapter: Path | None = None,
) -> results.DiffRunResult:
    """Run two models, or one beside its simulated conversion, and find where they differ.

    `feeds` has values, or names an `.npz`. A string in `feed` is read as the command line reads it,
    and `feed` may be a file for the inputs that are needed.
    """
    from ckptscope.analysis.diff.run import compare
    from ckptscope.analysis.diff.run.accuracy import Bounds

    check_arguments({"device": device}, fetch=fetch, rtol=rtol, atol=atol)
    inputs = _inputs(feeds, feed, random_inputs, seed, dim, signature, preprocess, text, tokenizer)
    check_arguments(
        data=data, layers=layers, min_sqnr=min_sqnr, min_top1=min_top1, simulate=simulate, keep=keep
    )
    bounds, path = Bounds(min_sqnr, min_top1), None if data is None else os.fspath(data)
    options = compare.Options(path, layers, bounds, simulate, _listed(keep))
    with _opened([a] if b is None else [a, b], graph, follow_links, adapter) as (ours, *rest):
        report = compare.diff_run(
            ours,
            next(iter(rest), None),
            inputs,
            fetches=_listed(fetch),
            rtol=rtol,
            atol=atol,
            device=device,
            options=options,
        )
        return cast(results.DiffRunResult, plain_data(report.json()))


def timeline(
    folder: Path,
    *,
    match: Names = (),
    fetch: Names = (),
    feeds: Mapping[str, Any] | Path | None = None,
    feed: Mapping[str, Any] | Path | None = None,
    preprocess: str | None = None,
    text: Names = (),
    tokenizer: Path | None = None,
    random_inputs: bool = False,
    seed: int = 0,
    dim: Mapping[str, int] | None = None,
    signature: str | None = None,
    device: str = "cpu",
    graph: Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> results.TimelineResult:
    """A training run's scalars and weights across its steps, and the tensors `fetch` at each checkpoint."""
    from ckptscope.analysis.run.request import RunRequest
    from ckptscope.analysis.timeline import timeline_of
    from ckptscope.analysis.timeline.fetching import Fetcher

    check_arguments({"folder": folder, "device": device}, match=match, jobs=jobs, scheduler=scheduler)
    check_arguments(fetch=fetch)
    inputs = _inputs(feeds, feed, random_inputs, seed, dim, signature, preprocess, text, tokenizer)
    with open_scanner(jobs, scheduler) as scanner:
        report = timeline_of(os.fspath(folder), match=_listed(match), scanner=scanner)
    if fetches := _listed(fetch):
        fetcher = Fetcher(
            RunRequest(fetches, inputs, device=device), None if graph is None else os.fspath(graph)
        )
        report = fetcher.added_to(report)
    return cast(results.TimelineResult, plain_data(report.json()))


def export(
    model: Model | Path,
    output: Path,
    *,
    match: Names = (),
    exclude: Names = (),
    rename: Names = (),
    drop_optimizer: bool = False,
    variable_names: bool = False,
    dtype: str | None = None,
    dequantize: bool = False,
    shard_size: str | int | None = None,
    format: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    graph: Path | None = None,
    follow_links: bool = False,
    adapter: Path | None = None,
) -> results.ExportResult:
    """Select, rename and cast weights into a new file. Each `rename` is `REGEX=TEXT`."""
    from ckptscope.transforms.export.execute import dry_run_export, write_export
    from ckptscope.transforms.export.plan import Request, plan_export

    check_arguments({"destination": output}, match=match, exclude=exclude, rename=rename, dtype=dtype)
    check_arguments(format=format, drop_optimizer=drop_optimizer, variable_names=variable_names)
    check_arguments(dry_run=dry_run, force=force, dequantize=dequantize, shard_size=shard_size)
    chosen = _listed(match), _listed(exclude), drop_optimizer
    request = Request(
        os.fspath(output), format, *chosen, variable_names, _listed(rename), dtype, dequantize, shard_size
    )
    with _opened([model], graph, follow_links, adapter) as (opened,):
        plan = plan_export(opened, request)
        dry_run_export(plan) if dry_run else write_export(plan, force=force)
        return cast(results.ExportResult, plain_data(plan.json(dry_run=dry_run)))


def extract(
    model: Model | Path,
    file: Path,
    *,
    output: Names,
    input: Names = (),
    type: Mapping[str, str] | None = None,
    feed: Mapping[str, Any] | None = None,
    signature: str | None = None,
    external_data: bool = False,
    force: bool = False,
    graph: Path | None = None,
    follow_links: bool = False,
    adapter: Path | None = None,
) -> results.ExtractResult:
    """Save the part of the graph from the tensors `input` to the tensors `output`, with its weights.

    The tensors in `feed` become constants. A string there is read as the command line reads it.
    """
    from ckptscope.analysis.run.request import Inputs
    from ckptscope.transforms.extract import plan
    from ckptscope.transforms.extract.port_types import parse_type

    check_arguments({"file": file, "output": output}, input=input, type=type, signature=signature)
    check_arguments(feed=feed, external_data=external_data, force=force)
    if not (outputs := _listed(output)):
        raise UsageError("output must name at least one tensor")
    types = {name: parse_type(text) for name, text in (type or {}).items()}
    request = plan.Request(outputs, _listed(input), types, signature, Inputs(feed or {}, _typed(feed)))
    with _opened([model], graph, follow_links, adapter) as (opened,):
        part = plan.extract(opened, request, os.fspath(file), force=force, external_data=external_data)
        return cast(results.ExtractResult, plain_data(part.json()))


@contextmanager
def _opened(
    given: Sequence[Model | Path], graph: Path | None, follow_links: bool, adapter: Path | None = None
) -> Iterator[list[Model]]:
    """Only the models that are opened here are closed afterwards. The adapter is for the first."""
    if graph is not None and any(isinstance(m, Model) and not (m.graph and given[1:]) for m in given):
        raise UsageError("`graph=` cannot be added to an open model", hint="Give it to ckptscope.open.")
    if adapter is not None and isinstance(given[0], Model):
        raise UsageError("`adapter=` cannot be added to an open model", hint="Give it to ckptscope.open.")
    with ExitStack() as stack:

        def opened(path: Path, adapter: Path | None) -> Model:
            """Of two, the graph is for whichever has none."""
            model = stack.enter_context(open_model(path, follow_links=follow_links, adapter=adapter))
            if graph is None or (model.graph is not None and len(given) > 1):
                return model
            return stack.enter_context(
                open_model(path, graph=graph, follow_links=follow_links, adapter=adapter)
            )

        yield [
            each if isinstance(each, Model) else opened(each, None if at else adapter)
            for at, each in enumerate(given)
        ]


def _inputs(
    feeds: Mapping[str, Any] | Path | None,
    feed: Mapping[str, Any] | Path | None,
    random: bool,
    seed: int,
    dim: Mapping[str, int] | None,
    signature: str | None,
    preprocess: str | None,
    text: Names,
    tokenizer: Path | None,
) -> Inputs:
    from ckptscope.analysis.run.feed_values import load_arrays
    from ckptscope.analysis.run.request import Inputs

    values = load_arrays(os.fspath(feeds)) if isinstance(feeds, str | os.PathLike) else feeds
    files, feed = ([os.fspath(feed)], None) if isinstance(feed, str | os.PathLike) else ([], feed)
    check_arguments(
        {"seed": seed}, feeds=values, feed=feed, dim=dim, signature=signature, random_inputs=random
    )
    check_arguments(preprocess=preprocess, text=text, tokenizer=tokenizer)
    given, path = {**(values or {}), **(feed or {})}, None if tokenizer is None else os.fspath(tokenizer)
    return Inputs(
        given, _typed(feed), random, seed, dim or {}, signature, files, preprocess, _listed(text), path
    )


def _typed(feed: Mapping[str, Any] | None) -> dict[str, str]:
    return {name: os.fspath(v) for name, v in (feed or {}).items() if isinstance(v, str | os.PathLike)}


def _listed(texts: Names | None) -> list[str]:
    return [texts] if isinstance(texts, str) else [] if texts is None else list(texts)
