"""`ckptscope check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ckptscope.cli.opening import open_chosen
from ckptscope.cli.options import (
    FollowLinksFlag,
    GraphOption,
    JobsOption,
    JsonFlag,
    ModelArgument,
    ModelOption,
    SchedulerOption,
)
from ckptscope.cli.output import ExitCode, is_terminal, note, output_width, print_json, print_lines, warning
from ckptscope.cli.progress import scanning
from ckptscope.model import Model
from ckptscope.render.layout.lines import sections

if TYPE_CHECKING:
    from ckptscope.analysis.check.restore import Restoration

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
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Look for damage, NaN and Inf, or explain why a checkpoint does not restore."""
    from ckptscope.analysis.check import check_model
    from ckptscope.render.check.health import check_json, health_report

    with open_chosen(model, model_option, graph=graph, follow_links=follow_links) as opened:
        plan = None if restore_into is None else _plan(opened, restore_into, follow_links)
        with scanning("Checking", jobs, scheduler) as scanner:
            health = check_model(opened, scanner=scanner)
    ok = health.ok and (plan is None or plan.ok)
    if as_json:
        print_json(check_json(health, plan))
    else:
        parts = [health_report(health, output_width())]
        if plan is not None:  # Damage comes first, since no rename would help with it.
            from ckptscope.render.check.restore import restore_report

            report = restore_report(plan, output_width(), is_folded=is_terminal() and not show_all)
            parts.insert(0 if health.ok else 1, report)
        print_lines(sections(*parts))
    raise typer.Exit(ExitCode.OK if ok else ExitCode.FINDING)


def _plan(checkpoint: Model, path: str, follow_links: bool) -> Restoration:
    from ckptscope.analysis.check.restore import plan_restore

    with open_chosen(path, follow_links=follow_links) as target:
        plan = plan_restore(checkpoint, target)
        if not target.variables:
            note(f"{target.path} has no graph with variables, so its tensors stand for them")
        for problem in target.problems:
            if not (problem.is_warning or problem.tensors):
                warning(problem.message)
        return plan
