"""Pickles, decoded into inert data: what a pickle would import or call is only written down.

`pickle.Unpickler` will not do, even with stand-in classes: it sizes its memo by the largest index, and
hashes keys of any depth.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptscope.errors import AGAIN, CorruptFileError
from ckptscope.limits import MAX_HEADER_NBYTES
from ckptscope.readers.pytorch.opcodes import OPCODES, StepLimit, numbers_ahead
from ckptscope.sources import MemorySource, Source, Span
from ckptscope.sources.stream import SourceStream

_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE BINUNICODE SHORT_BINUNICODE
    BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8 NONE""".split()  # noqa: SIM905
)
_SIZE_NBYTES = {"BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MAX_KEY_BITS = 60
"""Larger integers can be made to share one hash."""


@dataclass(frozen=True, slots=True)
class Global:
    """A class, function or constant, by its dotted name."""

    name: str


@dataclass(eq=False, slots=True)
class Instance:
    """What calling `constructor` with `args` would give, and what would then be put into it."""

    constructor: Any
    args: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.constructor.name if isinstance(self.constructor, Global) else "object"


@dataclass(frozen=True, eq=False, slots=True)
class Persistent:
    """A reference to something that is stored outside the pickle."""

    id: Any


@dataclass(frozen=True, eq=False, slots=True)
class Key:
    """A dictionary's key that is compared by identity, since its hash could take any time."""

    value: Any


class Pickle(NamedTuple):
    value: Any
    references: list[Persistent]
    nbytes: int
    end: int


class _Stream(io.BufferedReader):
    """Never allocates for a length that the file does not have."""

    def __init__(self, source: Source, start: int) -> None:
        super().__init__(SourceStream(source, start), 1 << 16)
        self._most = min(source.size - start, MAX_HEADER_NBYTES)

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, self._most))

    def readline(self, size: int | None = -1) -> bytes:
        return super().readline(self._most)


def _opcodes(source: Source, stream: _Stream, leaves_bytes: bool) -> Iterator[tuple[str, Any]]:
    limit = StepLimit(source, stream)
    while True:
        limit.count(1)
        opcode = OPCODES[stream.read(1)]
        if opcode.name == "MARK":
            limit.count(len(numbers := numbers_ahead(stream)))
            yield "MARK", numbers
        elif leaves_bytes and opcode.name in _SIZE_NBYTES:
            nbytes, at = int.from_bytes(stream.read(_SIZE_NBYTES[opcode.name]), "little"), stream.tell()
            if stream.seek(min(at + nbytes, source.size)) < at + nbytes:
                raise ValueError("the bytes are cut short")
            yield opcode.name, Span(source, at, nbytes)
        else:
            yield opcode.name, opcode.arg and opcode.arg.reader(stream)
        if opcode.name == "STOP":
            return


def read_pickle(
    source: Source, start: int = 0, objects: Mapping[str, Any] | None = None, *, leaves_bytes: bool = False
) -> Pickle:
    """`objects` are what references stand for, in a format that keeps those outside the pickle.

    With `leaves_bytes`, a long run of bytes stays in the file, and its `Span` stands for it.
    """
    machine, stream = _Machine(objects), _Stream(source, start)
    try:
        for opcode, argument in _opcodes(source, stream, leaves_bytes):
            machine.step(opcode, argument)
        return Pickle(machine.stack.pop(), machine.references, stream.tell() - start, stream.tell())
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, DeprecationWarning):
        fault = "is cut short inside its pickle" if stream.tell() >= source.size else "its pickle is damaged"
        raise CorruptFileError(f"{fault}, at byte {stream.tell():,}", where=source.path, hint=AGAIN) from None


class _Machine:
    """Sets are decoded as lists."""

    def __init__(self, objects: Mapping[str, Any] | None) -> None:
        self._objects = objects
        self.stack: list[Any] = []
        self.references: list[Persistent] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, op: str, argument: Any) -> None:
        stack = self.stack
        if op in _LITERALS:
            stack.append(argument)
        elif op in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument & 0xFFFFFFFF] = stack[-1]
        elif op in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self._memo[argument])
        elif op == "MARK":
            self._below_marks.append(stack)
            self.stack = argument
        elif op not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER") and not self._change(op):
            value = self._make(op, argument)
            self.stack.append(value)

    def _change(self, op: str) -> bool:
        """Carry `op` out if it is one that makes no new value."""
        match op:
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1) if op == "APPEND" else self._marked()
                target = self.stack[-1]
                list.extend(target.elements if isinstance(target, Instance) else target, values)
            case "SETITEM" | "SETITEMS":
                items = _as_dict(self._take(2) if op == "SETITEM" else self._marked())
                target = self.stack[-1]
                dict.update(target.items if isinstance(target, Instance) else target, items)
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case _:
                return False
        return True

    def _make(self, op: str, argument: Any) -> Any:
        if op in _TUPLE_SIZES:
            return tuple(self._take(_TUPLE_SIZES[op]))
        match op:
            case "TUPLE":
                return tuple(self._marked())
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return _call(*self._take(3 if op == "NEWOBJ_EX" else 2)[:2])
            case "BINPERSID" | "PERSID":
                return self._refer(self.stack.pop() if op == "BINPERSID" else argument)
            case "NEWTRUE" | "NEWFALSE":
                return op == "NEWTRUE"
            case "EMPTY_DICT" | "DICT":
                return _as_dict(self._marked()) if op == "DICT" else {}
            case "EMPTY_LIST" | "EMPTY_SET" | "LIST" | "FROZENSET":
                return [] if op.startswith("EMPTY") else self._marked()
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":
                return _from_python2(argument)
            case "GLOBAL":
                return Global(argument.replace(" ", ".", 1))
            case "STACK_GLOBAL":
                return Global(".".join(part[:200] for part in self._take(2)))
            case "INST":
                return Instance(Global(argument.replace(" ", ".", 1)), tuple(self._marked()))
            case "OBJ":
                constructor, *args = self._marked()
                return Instance(constructor, tuple(args))
            case "EXT1" | "EXT2" | "EXT4":
                return Global(f"extension {argument}")
            case "DUP":
                return self.stack[-1]
        raise ValueError(op)

    def _refer(self, identity: Any) -> Any:
        match identity:
            # The older formats keep a class's source beside it.
            case ("module", Global() as kind, *_) | (Global() as kind, _, _):
                return kind
        self.references.append(Persistent(identity))
        return self.references[-1] if self._objects is None else self._objects[as_key(identity)]

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        values, self.stack = self.stack, self._below_marks.pop()
        return values


def _call(constructor: Any, args: Any) -> Instance:
    if not isinstance(args, tuple):
        raise TypeError("the arguments are no tuple")
    if isinstance(constructor, Global) and constructor.name.endswith("._reconstructor") and args:
        return Instance(args[0], ())  # How the oldest protocols make an object of any class.
    return Instance(constructor, args)


def _as_dict(flat: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(as_key, flat[::2]), flat[1::2], strict=True))


def as_key(value: Any) -> Any:
    is_small = isinstance(value, int) and value.bit_length() <= _MAX_KEY_BITS
    return value if is_small or isinstance(value, str | bytes) else Key(value)


def _from_python2(text: str) -> str | bytes:
    """Its `str` is text, unless it is not UTF-8. `as_bytes` undoes this."""
    data = text.encode("latin-1")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def attributes_of(value: Any) -> dict[Any, Any]:
    """Those of an object, in its `__dict__` or its slots."""
    match value.state if isinstance(value, Instance) else None:
        case dict(attributes) | (dict(attributes), None) | (None, dict(attributes)):
            return attributes
        case (dict(attributes), dict(slots)):
            return attributes | slots
    return {}


def as_span(value: Any, path: str) -> Span | None:
    if isinstance(value, Span):
        return value
    data = as_bytes(value)
    return None if data is None else Span(MemorySource(data, path), 0, len(data))


def as_bytes(value: Any) -> bytes | None:
    """The bytes that `value` stands for, in any of the ways that a pickle holds them."""
    match value:
        case bytes() | bytearray():
            return bytes(value)
        case str():
            return value.encode(errors="replace")
        case Instance(name="_codecs.encode", args=(str(text), *_)):
            return text.encode("latin-1", "replace")
        case Instance(name="__builtin__.bytes" | "builtins.bytes", args=()):
            return b""
    return None
