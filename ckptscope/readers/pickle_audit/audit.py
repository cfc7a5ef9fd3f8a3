"""The account of some pickles: all that they name, and what of it runs code or touches the system."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ckptscope.readers.pickle_audit.names import Risk, risk_of
from ckptscope.readers.pickle_audit.trace import Long, Trace
from ckptscope.readers.pytorch.pickles import Global, Instance

_MAX_ARGUMENTS = 4
_MAX_DEPTH = 3
_MAX_TEXT_LENGTH = 200
_GETATTR = "builtins.getattr"


@dataclass
class Audit:
    count: int = 0
    """How many pickles were read."""
    imports: dict[str, Risk] = field(default_factory=dict)
    unsafe: dict[tuple[str, str], None] = field(default_factory=dict)
    """Each file, with what loading it would do."""
    unread: dict[str, str] = field(default_factory=dict)
    """By file, why what it does could not be told."""

    def add(self, path: str, trace: Trace) -> None:
        self.count += 1
        calls: dict[str, Instance] = {}
        for call in trace.calls:
            if isinstance(call.constructor, Global):
                calls.setdefault(call.name, call)
            else:
                self.unread.setdefault(path, f"its pickle calls the result of {_shown(call.constructor)}")
        reached = (name.split(".", 1) for name in trace.attributes)
        for at, (module, name) in enumerate((*trace.imports, *reached)):
            whole = f"{module}.{name}"
            risk = risk_of(module, name, is_called=whole in calls)
            if at < len(trace.imports):
                self.imports[whole] = risk
            if risk is Risk.UNSAFE:
                does = f"calls {_shown(calls[whole])}" if whole in calls else _handed_over(whole, trace)
                self.unsafe[path, does] = None
            elif risk is Risk.OPAQUE and (at < len(trace.imports) or whole in calls):
                self.unread.setdefault(path, f"its pickle names {whole}, whose effect cannot be told")
        if _GETATTR in calls:  # Its arguments were in no plain tuple.
            self.unsafe[path, f"calls {_GETATTR} with arguments that it hides"] = None
        elif any(Global(_GETATTR) in filter(_is_global, call.args) for call in trace.calls):
            self.unread.setdefault(path, f"its pickle hands {_GETATTR} to another function")


def _is_global(value: Any) -> bool:
    return isinstance(value, Global)


def _handed_over(name: str, trace: Trace) -> str:
    for call in trace.calls:
        if any(isinstance(each, Global) and each.name == name for each in call.args[:_MAX_ARGUMENTS]):
            return f"calls {_shown(call)}"
    return f"gets hold of {name}"


def _shown(value: Any, depth: int = 0) -> str:
    match value:
        case Global(name):
            return name
        case Instance() if depth < _MAX_DEPTH:
            return _shown(value.constructor, depth + 1) + _shown(value.args, depth)
        case tuple() | list() if depth < _MAX_DEPTH:
            items = [_shown(each, depth + 1) for each in value[:_MAX_ARGUMENTS]]
            text = ", ".join(items + ["..."] * (len(value) > _MAX_ARGUMENTS))
            return f"({text})" if isinstance(value, tuple) else f"[{text}]"
        case str() | bytes():
            return repr(value[:_MAX_TEXT_LENGTH]) + "..." * (len(value) > _MAX_TEXT_LENGTH)
        case Long(span):
            return f"<{span.nbytes:,} bytes>"
        case None | int() | float():
            return repr(value)
    return "..."
