"""Look inside model checkpoints, and re-run any part of them, without their framework.

The names in `__all__` and the modules `ckptscope.results` and `ckptscope.runtime.onnx_backend` are public.
Each is imported on first use, so that `import ckptscope` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ckptscope.errors import CkptscopeError

if TYPE_CHECKING:
    from ckptscope.analysis.stats.describe import stats
    from ckptscope.api import check, diff, diff_run, export, extract, timeline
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
    "extract",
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
    **{name: ("api", name) for name in ("check", "diff", "diff_run", "export", "extract", "timeline")},
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in ("results", "runtime"):
            return import_module(f"ckptscope.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'ckptscope' has no attribute {name!r}")
        module, attribute = _LAZY[name]
        return getattr(import_module(f"ckptscope.{module}"), attribute)

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "results", "runtime"]
