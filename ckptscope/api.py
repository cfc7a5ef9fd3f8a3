"""The analyses for Python. Each returns what its command prints with `--json`, as dicts and lists."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, TypeAlias

from ckptscope.analysis.scan.scanner import open_scanner
from ckptscope.errors import UsageError
from ckptscope.model import Model
from ckptscope.readers import open_model
from ckptscope.render.plain_data import plain_data

ModelOrPath: TypeAlias = Model | str | os.PathLike[str]
Report: TypeAlias = dict[str, Any]


def check(
    model: ModelOrPath,
    *,
    restore_into: ModelOrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Look for damage, NaN and Inf and, with `restore_into`, for why the model would not restore."""
    from ckptscope.analysis.check import check_model
    from ckptscope.analysis.check.restore import plan_restore
    from ckptscope.render.check.health import check_json

    with _opened(model) as (opened,), open_scanner(jobs, scheduler) as scanner:
        plan = None
        if restore_into is not None:
            with _opened(restore_into) as (target,):
                plan = plan_restore(opened, target)
        return _report(check_json(check_model(opened, scanner=scanner), plan))


def diff(
    a: ModelOrPath,
    b: ModelOrPath,
    *,
    match: str | Sequence[str] = (),
    pair: Literal["name", "auto"] = "name",
    rtol: float = 0.0,
    atol: float = 0.0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Compare two models' weights and graphs."""
    from ckptscope.analysis.diff.weights import diff_weights
    from ckptscope.render.diff.json import diff_json

    if pair not in ("name", "auto"):
        raise UsageError(f"pair must be 'name' or 'auto', not {pair!r}")
    with _opened(a, b) as models, open_scanner(jobs, scheduler) as scanner:
        found = diff_weights(
            *models, match=_listed(match), pairing=pair, rtol=rtol, atol=atol, scanner=scanner
        )
        return _report(diff_json(found))


def diff_run(
    a: ModelOrPath,
    b: ModelOrPath,
    feeds: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    device: str = "cpu",
) -> Report:
    """Run two models on one input, random where it is not fed, and find the first value that differs."""
    from ckptscope.analysis.diff import run
    from ckptscope.analysis.run.request import Inputs
    from ckptscope.render.diff.run import run_diff_json

    inputs = Inputs(feeds or {}, random=True, seed=seed)
    with _opened(a, b) as (first, second):
        return _report(
            run_diff_json(run.diff_run(first, second, inputs, rtol=rtol, atol=atol, device=device))
        )


def timeline(
    folder: str | os.PathLike[str],
    *,
    match: str | Sequence[str] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """A training run's scalars and weights across its steps."""
    from ckptscope.analysis.timeline import timeline_of
    from ckptscope.render.timeline.report import timeline_json

    with open_scanner(jobs, scheduler) as scanner:
        return _report(timeline_json(timeline_of(os.fspath(folder), match=_listed(match), scanner=scanner)))


def export(
    model: ModelOrPath,
    output: str | os.PathLike[str],
    *,
    match: str | Sequence[str] = (),
    rename: str | Sequence[str] = (),
    drop_optimizer: bool = False,
    dtype: str | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> Report:
    """Select, rename and cast weights into a new file. Each `rename` is `REGEX=TEXT`."""
    from ckptscope.render.export import export_json
    from ckptscope.transforms.export.execute import dry_run_export, write_export
    from ckptscope.transforms.export.plan import Request, plan_export

    request = Request(
        os.fspath(output),
        match=_listed(match),
        drop_optimizer=drop_optimizer,
        renames=_listed(rename),
        dtype=dtype,
    )
    with _opened(model) as (opened,):
        plan = plan_export(opened, request)
        if dry_run:
            dry_run_export(plan)
        else:
            write_export(plan, force=force)
        return _report(export_json(plan, dry_run=dry_run))


@contextmanager
def _opened(*given: ModelOrPath) -> Iterator[list[Model]]:
    """Only the models that are opened here are closed afterwards."""
    with ExitStack() as stack:
        yield [each if isinstance(each, Model) else stack.enter_context(open_model(each)) for each in given]


def _listed(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _report(result: Mapping[str, Any]) -> Report:
    return dict(plain_data(result))
