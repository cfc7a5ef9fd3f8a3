"""Following a pickle's opcodes, to list what it imports and calls.

The reader of checkpoints refuses whatever no pickler writes. This goes on wherever an unpickler could.
"""

from __future__ import annotations

import codecs
import io
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ckptscope.limits import check_limit
from ckptscope.readers.pytorch.opcodes import LENGTH_NBYTES, OPCODES, StepLimit, numbers_ahead
from ckptscope.readers.pytorch.pickles import Global, Instance, Persistent
from ckptscope.sources import Source, Span
from ckptscope.sources.stream import SourceStream

COMPUTED = "<computed>"
"""Stands for a part of a name that the pickle makes while it loads."""
EXTENSION = "<extension>"
_MAX_NAME_LENGTH = 1000
_MAX_HELD_NBYTES = 1 << 16
"""Longer texts and bytes stay in the file."""
_MAX_LINE_NBYTES = 64 << 20
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


@dataclass(frozen=True, slots=True)
class Long:
    """Text, in UTF-8, or bytes that were left in the file."""

    span: Span
    is_text: bool


@dataclass
class Trace:
    imports: dict[tuple[str, str], None] = field(default_factory=dict)
    """Each module, with the name in it."""
    attributes: dict[str, None] = field(default_factory=dict)
    """What it reaches from those by `getattr`, as dotted names."""
    calls: list[Instance] = field(default_factory=list)
    references: list[Persistent] = field(default_factory=list)
    end: int = 0
    is_whole: bool = False


def trace_pickle(source: Source, start: int, trace: Trace) -> None:
    """Fill `trace`, up to the pickle's end or to the first opcode that no unpickler would get past."""
    stream = io.BufferedReader(SourceStream(source, start), 1 << 16)
    machine, limit = _Machine(trace), StepLimit(source, stream)
    try:
        while not trace.is_whole:
            limit.count(1)
            opcode = OPCODES[stream.read(1)]
            if opcode.name == "MARK":
                limit.count(len(numbers := numbers_ahead(stream)))
                machine.step(opcode, numbers)
            else:
                machine.step(opcode, _argument(opcode, stream, source))
            trace.is_whole = opcode.name == "STOP"
    except (LookupError, ValueError, DeprecationWarning):
        return
    finally:
        trace.end = stream.tell()


def _argument(opcode: pickletools.OpcodeInfo, stream: io.BufferedReader[Any], source: Source) -> Any:
    if opcode.arg is None:
        return None
    if opcode.arg.n >= 0:
        return opcode.arg.reader(stream)
    if opcode.arg.n == pickletools.UP_TO_NEWLINE:
        return _from_lines(opcode.name, lambda: _line(stream, source))
    nbytes = int.from_bytes(stream.read(LENGTH_NBYTES[opcode.arg.n]), "little")
    if nbytes > source.size - stream.tell():
        raise ValueError("it is cut short")
    is_text = "UNICODE" in opcode.name or "STRING" in opcode.name
    if nbytes > _MAX_HELD_NBYTES:
        return Long(Span(source, stream.seek(nbytes, io.SEEK_CUR) - nbytes, nbytes), is_text)
    data = stream.read(nbytes)
    if opcode.name.startswith("LONG"):
        return int.from_bytes(data[:16], "little", signed=True)
    return data.decode(errors="replace") if is_text else data


def _line(stream: io.BufferedReader[Any], source: Source) -> bytes:
    line = stream.readline(_MAX_LINE_NBYTES + 1)
    check_limit("the length of a line", len(line), _MAX_LINE_NBYTES, where=source.path)
    if not line.endswith(b"\n"):
        raise ValueError("it is cut short")
    return line[:-1]


def _from_lines(op: str, line: Callable[[], bytes]) -> Any:
    """Unpicklers take more spellings of a number than `pickletools` does, so none is refused."""
    match op:
        case "GLOBAL" | "INST":
            return line().decode(), line().decode()
        case "UNICODE":
            return line().decode("raw-unicode-escape")
        case "STRING":
            return codecs.escape_decode(line()[1:-1])[0].decode(errors="replace")
        case "GET" | "PUT":
            return int(line().partition(b"\0")[0])
    text = line()
    return int(text) if text.isdigit() and len(text) < 20 else ...


class _Machine:
    """Containers other than tuples are not followed: what goes into them was listed when it was made."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        op = opcode.name
        if op.endswith(("PUT", "MEMOIZE")):
            self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
        elif op.endswith("GET"):
            self._stack.append(self._memo[argument])
        elif op == "MARK":
            self._below_marks.append(self._stack)
            self._stack = argument
        elif op == "DUP":
            self._stack.append(self._stack[-1])
        elif op == "POP" and not self._stack:
            self._stack = self._below_marks.pop()
        else:
            taken = self._take(opcode.stack_before)
            if opcode.stack_after:
                self._stack.append(self._result(op, argument, taken))

    def _take(self, operands: list[pickletools.StackObject]) -> list[Any]:
        marked: list[Any] = []
        count = len(operands)
        if pickletools.markobject in operands:
            count = operands.index(pickletools.markobject)
            marked, self._stack = self._stack, self._below_marks.pop()
        return [self._stack.pop() for _ in range(count)][::-1] + marked

    def _result(self, op: str, argument: Any, taken: list[Any]) -> Any:
        match op:
            case "GLOBAL":
                return self._import(*argument)
            case "STACK_GLOBAL":
                return self._import(*map(_name_part, taken))
            case "EXT1" | "EXT2" | "EXT4":
                return self._import(EXTENSION, str(argument))
            case "INST":
                return self._call(self._import(*argument), tuple(taken))
            case "OBJ":
                return self._call(taken[0], tuple(taken[1:]))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return self._call(taken[0], taken[1] if isinstance(taken[1], tuple) else (...,))
            case "BINPERSID":
                self._trace.references.append(Persistent(taken[0]))
                return ...
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS" | "ADDITEMS" | "BUILD" | "READONLY_BUFFER":
                return taken[0]
            case "NEWTRUE" | "NEWFALSE":
                return op == "NEWTRUE"
        return tuple(taken) if "TUPLE" in op else ... if argument is None and op != "NONE" else argument

    def _import(self, module: str, name: str) -> Global:
        module, name = _name_part(_OLD_MODULES.get(module, module)), _name_part(name)
        self._trace.imports[module, name] = None
        return Global(f"{module}.{name}")

    def _call(self, function: Any, args: tuple[Any, ...]) -> Any:
        match function, args:
            # Methods and the members of enumerations are pickled so.
            case Global("builtins.getattr" | "dill._dill._getattr"), (owner, name, *_):
                kind = owner.constructor if isinstance(owner, Instance) else owner
                return self._reach(kind.name if isinstance(kind, Global) else "object", name)
            case Global("_operator.attrgetter" | "operator.attrgetter"), names:
                for name in names:
                    self._reach("object", name)
            case Global("_operator.methodcaller" | "operator.methodcaller"), (name, *_):
                self._reach("object", name)
            case Global("dill._dill._load_type"), (str(name),):
                return self._reach("types" if name.endswith("Type") else "builtins", name)
        self._trace.calls.append(Instance(function, args))
        return self._trace.calls[-1]

    def _reach(self, owner: str, attribute: Any) -> Global:
        name = f"{owner[-_MAX_NAME_LENGTH:]}.{_name_part(attribute)}"
        self._trace.attributes[name] = None
        return Global(name)


def _name_part(value: Any) -> str:
    return value if isinstance(value, str) and len(value) <= _MAX_NAME_LENGTH else COMPUTED
