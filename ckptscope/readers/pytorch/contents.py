"""What a checkpoint holds: its tensors, by their keys joined with dots, and its plain values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ckptscope.limits import MAX_NESTING, check_limit
from ckptscope.model import Kind, Tensor
from ckptscope.readers.pytorch.arrays import pickled_array
from ckptscope.readers.pytorch.containers import Container
from ckptscope.readers.pytorch.packed import packed_state
from ckptscope.readers.pytorch.pickles import (
    Global,
    Instance,
    Key,
    Persistent,
    as_bytes,
    as_key,
    attributes_of,
)
from ckptscope.readers.pytorch.tensors import Rebuilt, TensorBuilder
from ckptscope.sources import Span

_NOTHING = object()
"""Stands for a value that had only tensors in it."""
_MAX_PLAIN_ARRAY = 1024
"""Beside PyTorch's tensors, numpy arrays up to this size are settings, such as a generator's state."""
_BASE_WORK, _WORK_PER_BYTE = 1 << 18, 4
_MAX_KEY_LENGTH = 100
_SMALL = {float, bool, type(None)}
_MEMBERS = ("_parameters", "_buffers", "_modules")
_RECURRENT_CACHE = "_flat_weights"
"""Where a recurrent layer lists its parameters a second time."""
_SEQUENCES = ("set", "frozenset", "list", "tuple", "deque", "Size", "restore_type_tag")


class Contents:
    """A value that several keys share is listed under each, within a budget that the pickle's size sets.

    Once half of that is spent, one that has no tensor in it is named instead.
    """

    def __init__(self, container: Container, path: str, root: str = "") -> None:
        self.tensors: dict[str, Rebuilt] = {}
        self.transient: set[str] = set()
        """The tensors of a module that its state dict would leave out."""
        self.too_deep: list[str] = []
        self._path = path
        self._builder = TensorBuilder(container, path)
        self._has_storages, self._is_plain = bool(container.pickle.references), container.is_plain
        self._work, self._budget = 0, _BASE_WORK + _WORK_PER_BYTE * container.pickle.nbytes
        self._open: set[int] = set()
        self._seen: set[int] = set()
        self._plain: dict[int, tuple[Any, str]] = {}
        """The values that have no tensor in them, each with the key where it was first found."""
        plain = self._visit(root, container.pickle.value)
        self.metadata: dict[str, Any] = {}
        if plain is not _NOTHING:
            self.metadata = plain if isinstance(plain, dict) else {"value": plain}

    def _count_work(self, nbytes: int) -> None:
        self._work += 1 + nbytes // 32
        check_limit("the size of its unfolded contents", self._work, self._budget, where=self._path)

    def _visit(self, name: str, value: Any) -> Any:
        """Collect the tensors in `value`, and give the rest of it as plain data."""
        self._count_work(len(name))
        if type(value) in _SMALL or (type(value) is str and len(value) < 32):
            return value
        if id(value) in self._plain and 2 * self._work > self._budget:
            return f"<the same as {self._plain[id(value)][1][-_MAX_KEY_LENGTH:]}>"
        count = len(self.tensors)
        plain = self._visit_anew(name, value)
        if len(self.tensors) == count and plain is not _NOTHING and type(value) is not int:
            self._plain.setdefault(id(value), (value, name))
        return plain

    def _visit_anew(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._add(Rebuilt(replace(value, name=self._free_name(name))))
        if isinstance(value, Span) or not isinstance(value, dict | list | tuple | Instance | Persistent):
            plain = _plain(value)
            self._count_work(len(plain) if isinstance(plain, str) else 0)
            return plain
        if rebuilt := self._builder.build(self._free_name(name), value):
            return self._add(rebuilt)
        if id(value) in self._open:
            return "<cycle>"
        if len(self._open) >= MAX_NESTING:
            self.too_deep.append(name)
            return "<nested too deeply>"
        self._open.add(id(value))
        plain = (
            self._visit_object(name, value) if isinstance(value, Instance) else self._visit_all(name, value)
        )
        self._open.remove(id(value))
        return plain

    def _add(self, rebuilt: Rebuilt) -> object:
        self.tensors[rebuilt.tensor.name] = rebuilt
        for part in rebuilt.subclass.parts.values() if rebuilt.subclass else ():
            self._count_work(len(part.name))
            self.tensors[part.name] = Rebuilt(part)
        return _NOTHING

    def _free_name(self, name: str) -> str:
        """Different keys can join to one name: `{"a.b": x, "a": {"b": y}}`."""
        name = name or "tensor"
        while name in self.tensors:
            name = f"{name}#{len(self.tensors)}"
        return name

    def _visit_all(self, name: str, value: Any) -> Any:
        if isinstance(value, Persistent):
            return "<stored elsewhere>"
        if type(value) is list and len(value) > 8 and _are_numbers(value):
            self._count_work(32 * len(value))
            return value
        pairs: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
        found = {}
        for position, (key, item) in enumerate(pairs):
            label = _label(key, position)
            plain = self._visit(f"{name}.{label}" if name else label, item)
            if plain is not _NOTHING:
                found[label] = plain
        if value and not found:
            return _NOTHING
        return found if isinstance(value, dict) or len(found) < len(value) else list(found.values())

    def _visit_object(self, name: str, value: Instance) -> Any:
        if array := pickled_array(self._free_name(name), value, self._path):
            return self._visit_array(array, is_scalar=value.name.endswith(".scalar"))
        if value.name == "_codecs.encode":
            data = as_bytes(value)
            self._count_work(len(data or b""))
            return _plain(data)
        attributes = _module_attributes(value) or attributes_of(value)
        if "_modules" in attributes or value.name.startswith("__torch__."):
            self._visit_module(name, value, attributes)
            return {"class": value.name} if len(self._open) == 1 else _NOTHING
        if (inside := _contained(value)) is not None:
            return self._visit_all(name, inside)
        # Objects may refer to each other in every direction, so each is entered once.
        if id(value) in self._seen:
            return f"<{_plain(value.name)}>"
        self._seen.add(id(value))
        if attributes:
            return self._visit_all(name, attributes)
        return self._visit_call(name, value)

    def _visit_call(self, name: str, value: Instance) -> Any:
        """An object that is made from its arguments, such as a path, a device or a named tuple."""
        plain = self._visit(name, value.args if value.state is None else value.state)
        if isinstance(plain, list) and all(isinstance(item, str | int | float) for item in plain):
            return f"{_plain(value.name)}({', '.join(map(repr, plain))})"
        return plain

    def _visit_array(self, array: Tensor, *, is_scalar: bool) -> Any:
        self._count_work(array.nbytes)
        is_setting = not array.shape or (self._has_storages and 0 < array.size <= _MAX_PLAIN_ARRAY)
        is_setting = is_scalar if self._is_plain else is_setting
        is_setting = is_setting and array.dtype.kind is not Kind.OPAQUE and not array.storage.fault
        if is_setting and array.dtype.kind is Kind.STRING:
            texts = [item.decode(errors="backslashreplace") for item in array.numpy().flat]
            return texts if array.shape else texts[0]
        if is_setting and array.dtype.kind is not Kind.COMPLEX:
            return array.numpy().tolist()
        self.tensors[array.name] = Rebuilt(array)
        return _NOTHING

    def _visit_module(self, name: str, module: Instance, attributes: dict[Any, Any]) -> None:
        """Name its tensors as its state dict does. TorchScript's modules have them as plain attributes."""
        if "_modules" not in attributes:
            own = {key: item for key, item in attributes.items() if key != _RECURRENT_CACHE}
            self._visit(name, own or module.state)
            return
        for member in _MEMBERS:
            self._visit(name, attributes.get(member))
        self._visit_all(name, packed_state(module, attributes))
        prefix = f"{name}." if name else ""
        unsaved = _contained(attributes.get("_non_persistent_buffers_set")) or ()
        self.transient.update(prefix + key for key in unsaved if isinstance(key, str))
        for key, item in attributes.items():
            self._count_work(0)
            if isinstance(key, str) and not key.startswith("_") and isinstance(item, Instance):
                rebuilt = self._builder.build(self._free_name(prefix + key), item)
                if rebuilt is not None:
                    self._add(rebuilt)
                    self.transient.add(rebuilt.tensor.name)


def _are_numbers(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    return kinds <= _SMALL or (kinds == {int} and max(map(int.bit_length, values)) <= 64)


def _module_attributes(value: Instance) -> dict[Any, Any] | None:
    """Those of a module that pickles itself in its own way."""
    match value.name.rpartition(".")[2], value.args, value.state:
        case "reduce_graph_module", (dict(attributes), *_), _:
            return attributes
        case "OptimizedModule", (Instance() as inner, *_), _:
            return {"_modules": {"_orig_mod": inner}}
        case _, _, (_, _, _, _, _, _, _, _, _, str(), Instance(), _, _, _, _) if ".quantized." in value.name:
            return {"_modules": {}}
    return None


def _contained(value: Any) -> Any:
    """The dict or sequence that an instance of a container class stands for, else None."""
    if not isinstance(value, Instance):
        return value if isinstance(value, list) else None
    if value.items or value.elements:
        return value.items or value.elements
    kind = value.name.rpartition(".")[2]
    match value.args:
        case (list(pairs),) if kind == "OrderedDict":  # As Python 2 wrote it.
            return {as_key(p[0]): p[1] for p in pairs if isinstance(p, list | tuple) and len(p) == 2}
        case (dict() | list() | tuple() as inner, *_) if kind in (*_SEQUENCES, "Counter"):
            return inner
        case (list(inner),) if value.name.startswith("torch.jit._pickle.build_"):
            return inner
    return {} if kind in ("OrderedDict", "defaultdict") else None


def _plain(value: Any) -> Any:
    """A value with no parts, as JSON can hold it."""
    match value:
        case Global(name):
            return name
        case Span():
            return f"<{value.nbytes:,} bytes>"
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace") if len(value) <= 256 else f"<{len(value):,} bytes>"
        case int() if value.bit_length() > 1024:
            return f"<an integer of {value.bit_length():,} bits>"
    return value


def _label(key: Any, position: int) -> str:
    """A key as text. One that is an object, as an optimizer's parameters are, goes by its position."""
    value = key.value if isinstance(key, Key) else key
    if isinstance(value, tuple) and len(value) <= 8 and all(isinstance(v, str | int | float) for v in value):
        return str(tuple(map(_plain, value)))
    is_simple = value is None or isinstance(value, str | bytes | int | float | Global)
    return str(_plain(value) if is_simple else position)
