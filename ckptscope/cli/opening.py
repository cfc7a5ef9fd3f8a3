"""Opening the model that the command line names."""

import gc
import os

from ckptscope.cli.output import note, warning
from ckptscope.errors import UsageError
from ckptscope.model import Model
from ckptscope.readers import open_model
from ckptscope.readers.opening import collector_paused


def chosen_path(argument: str | None, option: str | None = None) -> str:
    """MODEL, else --model, else $CKPTSCOPE_MODEL, else the current folder."""
    if argument is not None and option is not None and argument != option:
        raise UsageError(
            f"two models are named: {argument!r} and, by --model, {option!r}", hint="Leave one out."
        )
    if "" in (argument, option):  # Most likely an unset variable in a script, so no default is safe.
        raise UsageError("the model's path is empty", hint="Name a model, or `.` for the current folder.")
    return argument or option or os.environ.get("CKPTSCOPE_MODEL") or os.curdir


def open_chosen(
    argument: str | None,
    option: str | None = None,
    *,
    graph: str | None = None,
    follow_links: bool = False,
    adapter: str | None = None,
) -> Model:
    """Open the model, and say on stderr what was chosen on the user's behalf."""
    path = chosen_path(argument, option)
    with collector_paused():
        model = open_model(path, graph=graph, follow_links=follow_links, adapter=adapter)
        gc.freeze()  # It lives as long as the command, so no search for garbage need ever walk it.
    notes = list(model.notes)
    if argument is None and option is None and not any(model.path in text for text in notes):
        notes.append(f"opened {model.path}" + ("" if path == os.curdir else ", from $CKPTSCOPE_MODEL"))
    note(*notes)
    return model


def warn_of_problems(model: Model) -> None:
    """For a command whose result does not list them."""
    for problem in model.problems:
        warning(problem.message)
