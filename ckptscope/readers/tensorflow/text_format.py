"""Protobuf's text format -> its binary form, several times faster than protobuf's own parser.

The text is taken a statement at a time: `name: value`, `name {`, `name: [`, an item, or a closing bracket.
A graph repeats a few hundred statements over and over, so each is translated once and then looked up.
Fields that the schema lacks are skipped.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple, TypeAlias

from ckptscope.errors import CorruptFileError
from ckptscope.readers.common.text import read_text
from ckptscope.readers.common.wire import LENGTH, encode_varint, length_header
from ckptscope.readers.tensorflow.text_values import STRING, encode_scalar
from ckptscope.sources import Source

_MAX_DEPTH = 100
"""Protobuf's binary parser goes no deeper."""
_MAX_CACHED_LENGTH = 200
_MAX_CACHED = 20_000

_GAP = r"\s*+(?:\#[^\n]*+\s*+)*+"
_STATEMENT = re.compile(
    rf"""[\s,;]*+(?:\#[^\n]*+[\s,;]*+)*+
    (?P<body>
        (?P<close>[}}>\]])
      | (?:(?P<name>\w++|\[[\w./]++\]){_GAP}(?::{_GAP}|(?=[{{<\[])))?+
        (?:(?P<open>[{{<\[]) | (?P<strings>{STRING}(?:{_GAP}{STRING})*+) | (?P<word>(?:-\ ++)?+[\w.+-]++))
      | (?P<end>\Z)
      | .
    )""",
    re.VERBOSE | re.ASCII,
)
_UNFINISHED = re.compile(
    r"""\w*+\s*+:?+\s*+(?:"(?:[^"\\\n]++|\\.?+)*+|'(?:[^'\\\n]++|\\.?+)*+)?+\s*+\Z""", re.ASCII
)


class _Open(NamedTuple):
    scope: _Scope
    number: int
    """The field that the scope's content goes in; 0 for a list, whose items are fields themselves."""
    tag: bytes
    prefix: bytes = b""


_CLOSE = _Open(None, 0, b"")  # type: ignore[arg-type]
_Action: TypeAlias = bytes | _Open


class _Scope:
    """The inside of a message of one type, or of a list for one field. None stands for an unknown one."""

    def __init__(self, descriptor: Any, *, is_list: bool = False) -> None:
        self.descriptor = descriptor
        self.is_list = is_list
        self.actions: dict[str, _Action] = {}


class _Translator:
    def __init__(self) -> None:
        self._scopes: dict[tuple[Any, bool], _Scope] = {}

    def scope(self, descriptor: Any, *, is_list: bool = False) -> _Scope:
        if (descriptor, is_list) not in self._scopes:
            self._scopes[descriptor, is_list] = _Scope(descriptor, is_list=is_list)
        return self._scopes[descriptor, is_list]

    def translate(self, statement: re.Match[str], scope: _Scope) -> _Action:
        """What a statement does. A `ValueError` says what is wrong with it."""
        name, opening, closing, strings, word = statement.group("name", "open", "close", "strings", "word")
        if statement["end"] is not None:
            return b""
        if closing and (closing == "]") == scope.is_list:
            return _CLOSE
        if not (opening or strings or word) or (name is None) != scope.is_list:
            wanted = "a list's item or ']'" if scope.is_list else "'name: value', 'name {' or '}'"
            at = statement.start("body")
            raise ValueError(f"expected {wanted}, found {statement.string[at : at + 40].splitlines()[0]!r}")
        field = scope.descriptor
        if field is not None and not scope.is_list:
            if name[0] == "[" and field.name == "Any":
                return self._open_any(field, name[1:-1])
            field = field.fields_by_name.get(name)
        if opening == "[":
            return _Open(self.scope(field, is_list=True), 0, b"")
        if field is None:
            return _Open(self.scope(None), -1, b"") if opening else b""
        if bool(opening) != (field.message_type is not None):
            raise ValueError(f"{field.name!r} takes {'a plain value' if opening else 'fields in braces'}")
        return (
            self._open(field.message_type, field.number) if opening else encode_scalar(field, strings, word)
        )

    def _open(self, descriptor: Any, number: int, prefix: bytes = b"") -> _Open:
        return _Open(self.scope(descriptor), number, encode_varint(number << 3 | LENGTH), prefix)

    def _open_any(self, descriptor: Any, url: str) -> _Open:
        """`[host/package.Type] { ... }` stands for the type's address and the serialized message."""
        packed = descriptor.file.message_types_by_name.get(url.rpartition(".")[2])
        return self._open(packed, 2, length_header(1, len(url)) + url.encode())


_Stack: TypeAlias = list[tuple[_Scope, bytearray, _Open]]
_SHORT_LENGTHS = [encode_varint(length) for length in range(0x80)]


def text_to_binary(
    source: Source, descriptor: Any, *, partial: tuple[int, ...] = ()
) -> tuple[bytes, str | None]:
    """The message in binary, and, if the text is cut short, words that say where.

    Of a cut text the whole fields are kept, and so are those of the messages along the numbers in `partial`.
    """
    text = read_text(source)
    translator = _Translator()
    scope, content = translator.scope(descriptor), bytearray()
    stack: _Stack = []
    is_cut = False
    for statement in _STATEMENT.finditer(text):
        words = statement[0]
        try:
            action = scope.actions.get(words)
            if action is None:
                action = translator.translate(statement, scope)
                if len(words) < _MAX_CACHED_LENGTH and len(scope.actions) < _MAX_CACHED:
                    scope.actions[words] = action
            if isinstance(action, bytes):
                content += action
            elif action is not _CLOSE:
                if len(stack) >= _MAX_DEPTH:
                    raise ValueError(f"brackets are nested more than {_MAX_DEPTH} deep")
                stack.append((scope, content, action))
                scope, content = action.scope, bytearray()
            elif stack:
                scope, content = _close(stack, content)
            else:
                raise ValueError("this bracket closes nothing")
        except ValueError as error:
            at = statement.start("body")
            if not (
                is_cut := _UNFINISHED.match(text, at) is not None
                or (bool(stack) and statement.end() == len(text))
            ):
                where = f"{source.path}, line {text.count(chr(10), 0, at) + 1:,}"
                hint = "The text is damaged, or an edit broke it."
                raise CorruptFileError(str(error), where=where, hint=hint) from None
            break
    if not stack and not is_cut:
        return bytes(content), None
    lines = text.rstrip().count("\n") + 1
    return _whole_fields(
        stack, content, partial
    ), f"is cut short: the text stops unfinished at line {lines:,}"


def _close(stack: _Stack, inner: bytearray) -> tuple[_Scope, bytearray]:
    scope, content, (_, number, tag, prefix) = stack.pop()
    if number > 0:
        nbytes = len(inner)
        content += prefix + tag + (_SHORT_LENGTHS[nbytes] if nbytes < 0x80 else encode_varint(nbytes))
    content += inner
    return scope, content


def _whole_fields(stack: _Stack, content: bytearray, partial: tuple[int, ...]) -> bytes:
    while stack:
        path = tuple(opened.number for _, _, opened in stack if opened.number)
        content = _close(stack, content)[1] if path == partial[: len(path)] else stack.pop()[1]
    return bytes(content)
