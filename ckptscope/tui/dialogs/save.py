"""Saving the selected tensor, or exporting the marked ones."""

import os
import re
from collections.abc import Callable, Collection

from ckptscope.errors import UsageError
from ckptscope.model import Model, Tensor
from ckptscope.render.layout.text import as_flags, plural
from ckptscope.tui.background import Task
from ckptscope.tui.dialogs.prompt import Prompt


def save_prompt(model: Model, tensor: Tensor) -> Prompt[str]:
    def save(path: str, force: bool, task: Task) -> list[str]:
        from ckptscope.writers.tensor_file import save_tensor

        notes = save_tensor(tensor, path, force=force, inputs=model.sources, on_progress=task.advance)
        return [f"Saved {tensor.name} to {path}", *notes]

    stem = re.sub(r"[^\w.-]+", "_", tensor.name).strip("_.-") or "tensor"
    return _writing(f"Save {tensor.name}", "A .npy, .csv or .txt file.", save, f"{stem}.npy")


def export_prompt(model: Model, keys: Collection[str]) -> Prompt[str]:
    """A quantized weight is written as its real values, which the browser shows."""

    def export(path: str, force: bool, task: Task) -> list[str]:
        from ckptscope.transforms.export.execute import write_export
        from ckptscope.transforms.export.plan import Request, plan_export

        plan = plan_export(
            model, Request(path, dequantize=not model.quantized.keys().isdisjoint(keys), only=keys)
        )
        notes = write_export(plan, force=force, on_progress=task.advance)
        return [f"Exported {plural(len(plan.items), 'tensor')} to {path}", *plan.warnings, *notes]

    hint = "A .safetensors, .npz or .ckpt file."
    return _writing(f"Export {plural(len(keys), 'tensor')}", hint, export, "marked.safetensors")


def _writing(title: str, hint: str, write: Callable[[str, bool, Task], list[str]], name: str) -> Prompt[str]:
    """It closes with a sentence on what was written. Enter, pressed twice, does what `force=True` does."""
    warned: set[str] = set()

    def act(typed: str, task: Task) -> str:
        path = os.path.expanduser(typed.strip())
        try:
            return as_flags("; ".join(write(path, path in warned, task))) + "."
        except UsageError as error:
            if "`force=True`" in (error.hint or ""):
                warned.add(path)
                error.hint = "Press Enter again to overwrite, or use another name."
            raise

    return Prompt(title, hint, act, name, takes_path=True)
