"""Look inside model checkpoints, and re-run any part of them, without their framework.

The names in `__all__` and the module `ckptscope.runtime.onnx_backend` are the public API.
Each is imported on first use, so that `import ckptscope` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ckptscope.errors import CkptscopeError

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import stats
    from ckptscope.api import check, diff, diff_run, export, timeline
    from ckptscope.model import Model, Tensor
    from ckptscope.readers import open_model as open
    from ckptscope.readers.tensorflow.checkpoint_reader import NewCheckpointReader
    from ckptscope.runtime.session import Session

__version__ = "0.1.0"
__all__ = [
    "CkptscopeError",
    "Model",
    "NewCheckpointReader",
    "Session",
    "Tensor",
    "check",
    "diff",
    "diff_run",
    "export",
    "open",
    "stats",
    "timeline",
]

_LAZY = {
    "Model": ("model", "Model"),
    "NewCheckpointReader": ("readers.tensorflow.checkpoint_reader", "NewCheckpointReader"),
    "Session": ("runtime.session", "Session"),
    "Tensor": ("model", "Tensor"),
    "open": ("readers", "open_model"),
    "stats": ("analysis.stats.describe", "stats"),
    **{name: ("api", name) for name in ("check", "diff", "diff_run", "export", "timeline")},
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "runtime":
            return import_module("ckptscope.runtime")
        if name not in _LAZY:
            raise AttributeError(f"module 'ckptscope' has no attribute {name!r}")
        module, attribute = _LAZY[name]
        return getattr(import_module(f"ckptscope.{module}"), attribute)

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "runtime"]
