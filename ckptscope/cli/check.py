"""`ckptscope check`."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Annotated

import typer

from ckptscope.cli.opening import chosen_path, open_chosen
from ckptscope.cli.options import (
    AdapterOption,
    FollowLinksFlag,
    GraphOption,
    JobsOption,
    JsonFlag,
    ModelArgument,
    ModelOption,
    SchedulerOption,
)
from ckptscope.cli.output import (
    exit_with,
    is_terminal,
    note,
    output_width,
    print_json,
    print_lines,
)
from ckptscope.cli.progress import scanning
from ckptscope.errors import CkptscopeError
from ckptscope.render.layout.lines import sections

EXAMPLES = (
    "ckptscope check model-330000",
    "ckptscope check model.onnx --json",
    "ckptscope check pretrained/model.ckpt --restore-into finetune/model.ckpt-0.meta",
)


def check(
    model: ModelArgument = None,
    restore_into: Annotated[
        str | None,
        typer.Option(
            "--restore-into", metavar="GRAPH", help="Say why the model would not restore into GRAPH."
        ),
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="Do not shorten the lists of --restore-into.")
    ] = False,
    as_json: JsonFlag = False,
    model_option: ModelOption = None,
    graph: GraphOption = None,
    follow_links: FollowLinksFlag = False,
    adapter: AdapterOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Look for damage, NaN and Inf, or explain why a checkpoint does not restore."""
    from ckptscope.analysis.check.health import check_model, check_unopened
    from ckptscope.render.check.health import health_report

    named = chosen_path(model, model_option)
    try:
        opened = open_chosen(model, model_option, graph=graph, follow_links=follow_links, adapter=adapter)
    except CkptscopeError as error:
        health = check_unopened(named, error)
    else:
        with (
            opened,
            nullcontext()
            if restore_into is None
            else open_chosen(restore_into, follow_links=follow_links) as target,
            scanning("Checking", jobs, scheduler) as scanner,
        ):
            health = check_model(opened, named=named, restore_into=target, scanner=scanner)
    plan = health.restoration
    note(*plan.notes if plan else ())
    if as_json:
        print_json(health.json())
    else:
        parts = [health_report(health, output_width())]
        if plan is not None:  # Damage comes first, since no rename would help with it.
            from ckptscope.render.check.restore import restore_report

            report = restore_report(plan, output_width(), is_folded=is_terminal() and not show_all)
            parts.insert(1 if health.is_damaged or health.not_checked else 0, report)
        print_lines(sections(*parts))
    exit_with(health.verdict)
