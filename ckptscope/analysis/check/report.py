"""The report of a check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.check.pickles import Pickles
from ckptscope.analysis.report import Judged, NotChecked

if TYPE_CHECKING:
    from ckptscope.analysis.check.restore.plan import Restoration


@dataclass(frozen=True)
class Health(Judged):
    path: str
    findings: Sequence[Finding]
    tensors: int
    """How many are stored, with the constants in the graph's nodes."""
    read: int
    """How many of them were read to the end, with no checksum failing."""
    verified: int
    """How many of those have a checksum."""
    nbytes: int
    """Of those that were read."""
    deliberate: Sequence[str]
    """Masks and other constants whose Inf or NaN is taken to be meant."""
    unsaved: Sequence[str]
    """Trainable variables of the graph that its own saver leaves out."""
    accepted_by: str | None
    """The format's own checker, if it has one and that has no objection."""
    not_checked: Sequence[NotChecked]
    pickles: Pickles
    restoration: Restoration | None = None

    @property
    def is_damaged(self) -> bool:
        """Whether the model has a fault of its own."""
        return not all(finding.is_warning for finding in self.findings)

    @property
    def has_fault(self) -> bool:
        return self.is_damaged or (self.restoration is not None and not self.restoration.ok)

    def json(self) -> dict[str, Any]:
        plan = self.restoration
        return {
            "ok": self.passes,
            **self.verdict_json(),
            "path": self.path,
            "findings": [*self.findings, *(plan.findings() if plan else ())],
            "tensors": self.tensors,
            "read": self.read,
            "with_checksum": self.verified,
            "deliberate": self.deliberate,
            "unsaved": self.unsaved,
            "accepted_by": self.accepted_by,
            "imports": self.pickles.imports,
            "unknown_imports": self.pickles.unknown,
            **(plan.json() if plan else {}),
        }
