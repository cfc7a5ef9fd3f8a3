"""Saving the selected tensor."""

import os
import re

from ckptscope.errors import UsageError
from ckptscope.model import Model, Tensor
from ckptscope.tui.background import Task
from ckptscope.tui.dialogs.prompt import Prompt


def save_prompt(model: Model, tensor: Tensor) -> Prompt[str]:
    """It closes with a sentence on what was saved. A file is replaced only when it is named twice."""
    warned: set[str] = set()

    def save(typed: str, task: Task) -> str:
        from ckptscope.writers.tensor_file import save_tensor

        path = os.path.expanduser(typed.strip())
        if os.path.isfile(path) and path not in warned:
            warned.add(path)
            raise UsageError("exists already", where=path, hint="Press Enter again to replace it.")
        notes = save_tensor(
            tensor, path, force=path in warned, inputs=model.sources, on_progress=task.advance
        )
        return "; ".join([f"Saved {tensor.name} to {path}", *notes]) + "."

    stem = re.sub(r"[^\w.-]+", "_", tensor.name).strip("_.-") or "tensor"
    return Prompt(f"Save {tensor.name}", "A .npy, .csv or .txt file.", save, f"{stem}.npy")
