"""What the pickles of a model would do when loaded, as findings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from ckptscope.analysis.check.finding import Finding
from ckptscope.analysis.report import NotChecked
from ckptscope.model import Model
from ckptscope.readers.locating.locate import path_text
from ckptscope.readers.pickle_audit.files import audit_pickles
from ckptscope.readers.pickle_audit.names import Risk
from ckptscope.sources import location_of

_HINT = "Do not load it. `export` copies a model's tensors to safetensors, and runs nothing."


@dataclass(frozen=True)
class Pickles:
    count: int
    imports: list[str]
    unknown: list[str]
    """The imports that are not known to make plain data, nor to do harm."""
    findings: list[Finding]
    not_checked: list[NotChecked]

    @classmethod
    def of(cls, named: object, model: Model | None) -> Self:
        """Those in the model's files and, unless it is None, in the file or folder that was `named`."""
        place = None if named is None else location_of(path_text(named))
        audit = audit_pickles(place, model.sources if model else ())
        return cls(
            audit.count,
            sorted(audit.imports),
            sorted(name for name, risk in audit.imports.items() if risk in (Risk.FOREIGN, Risk.OPAQUE)),
            [
                Finding("unsafe-pickle", None, f"{path}: loading it {does}", _HINT)
                for path, does in audit.unsafe
            ],
            [NotChecked(*each) for each in audit.unread.items()],
        )
