"""Whether a model is sound, and whether a checkpoint restores into a graph."""

from ckptscope.analysis.check.health import check_model
from ckptscope.analysis.check.report import Finding, Health

__all__ = ["Finding", "Health", "check_model"]
