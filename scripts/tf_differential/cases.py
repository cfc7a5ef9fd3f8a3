"""What a family's module uses to describe cases.

    @cases("Add", "Sub")
    def binary(draw, op):
        dtype, shape = draw.choice("float32", "int32"), draw.shape()
        return Call(op, draw.array(dtype, shape), draw.array(dtype, shape))

A generator returns a `Call`, whose outputs are all compared, one output `call[1]`, or a tuple of these.
Where TensorFlow's kernel raises, ckptscope must raise too.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes  # noqa: F401  It gives numpy the name "bfloat16".
import numpy as np

from scripts.tf_differential.wire import encode


class Call:
    """One node. It has an input for each of those in the op's definition, and runs `after` other calls.

    An input is an array, a `Call` or one of its outputs, or a list of these where the op takes a list.
    Python's int and float stand for int32 and float32; so does a tuple of them, for a vector. Types
    in attributes are names, such as "float32". Those that follow from the inputs, like T, are left out.
    `files` gives the text of those that it reads, by name.
    """

    def __init__(self, op, /, *inputs, after=(), files=None, **attributes):
        self.op, self.inputs, self.after, self.attributes = op, inputs, after, attributes
        self.files = files or {}
        self.back_edge = None
        """For the `Merge` of a loop: the call that takes the place of its last input."""

    def __getitem__(self, index):
        return Output(self, index)


class Output(NamedTuple):
    call: Call
    index: int


class Argument(NamedTuple):
    position: int


class Function:
    """An attribute that is a function. `body` takes an input for each of `dtypes`, and returns a tuple."""

    def __init__(self, body, *dtypes):
        self.dtypes, self.results = dtypes, body(*map(Argument, range(len(dtypes))))


class Draw:
    """Seeded random choices. `rng` is there for anything else."""

    def __init__(self, op, seed):
        self.rng = np.random.default_rng([zlib.crc32(op.encode()), seed])

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def integer(self, low, high):
        """From `low` to `high`, both included, as in the methods below."""
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank=None, low=1, high=4):
        return tuple(self.integer(low, high) for _ in range(self.integer(0, 3) if rank is None else rank))

    def ints(self, shape, low, high, dtype="int32"):
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def floats(self, shape, low=-2.0, high=2.0, dtype="float32"):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(dtype)

    def strings(self, shape, alphabet="abAB ,", longest=6):
        letters = [letter.encode() for letter in alphabet]
        count = int(np.prod(shape))
        items = [
            b"".join(self.choice(*letters) for _ in range(self.integer(0, longest))) for _ in range(count)
        ]
        return np.array(items, object).reshape(shape)

    def array(self, dtype, shape):
        """Small values of any type."""
        if dtype == "string":
            return self.strings(shape)
        kind = np.dtype(dtype).kind
        if kind in "biu":
            return self.ints(shape, -9 if kind == "i" else 0, 1 if kind == "b" else 9, dtype)
        if kind == "c":
            return np.asarray(self.floats(shape) + 1j * self.floats(shape)).astype(dtype)
        return self.floats(shape, dtype=dtype)


@dataclass(frozen=True)
class Generator:
    op: str
    family: str
    function: Callable
    old: bool
    tolerance: dict

    def request(self, seed):
        """The case as plain data for the oracle."""
        fetches = self.function(Draw(self.op, seed), self.op)
        graph = _graph(fetches if type(fetches) is tuple else (fetches,))
        return {**graph, "without_defaults": seed % 2 == 1}


GENERATORS = []


def cases(*ops, old=False, **tolerance):
    """Register a generator for these ops. `old` ones need TensorFlow 1.15.

    `rtol` and `atol` replace the defaults, which go by each output's type.
    """

    def register(function):
        family = function.__module__.rpartition(".")[2]
        GENERATORS.extend(Generator(op, family, function, old, tolerance) for op in ops)
        return function

    return register


def _graph(fetches):
    calls = {}
    fetches = [
        [_number(fetch.call, calls), fetch.index]
        if isinstance(fetch, Output)
        else [_number(fetch, calls), None]
        for fetch in fetches
    ]
    loops = [[_number(call, calls), _number(call.back_edge, calls)] for call in list(calls) if call.back_edge]
    files = {name: text for call in calls for name, text in call.files.items()}
    return {"calls": list(calls.values()), "fetches": fetches, "back_edges": loops, "files": files}


def _number(call, calls):
    if call not in calls:
        calls[call] = {
            "op": call.op,
            "inputs": [_input(value, calls) for value in call.inputs],
            "after": [_number(other, calls) for other in call.after],
            "attributes": {name: _attribute(value) for name, value in call.attributes.items()},
        }
    return list(calls).index(call)


def _input(value, calls):
    if isinstance(value, list):
        return [_input(item, calls) for item in value]
    if isinstance(value, Argument):
        return {"argument": value.position}
    if isinstance(value, Call | Output):
        call, index = value if isinstance(value, Output) else (value, 0)
        return {"call": _number(call, calls), "output": index}
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if isinstance(value, np.ndarray | np.generic) or array.dtype.kind not in "if":
        return encode(array)
    return encode(array.astype("float32" if array.dtype.kind == "f" and array.size else "int32"))


def _attribute(value):
    if isinstance(value, Function):
        return {"dtypes": value.dtypes, **_graph(value.results)}
    if isinstance(value, list | tuple):
        return [_attribute(item) for item in value]
    if isinstance(value, np.dtype):
        return "string" if value.kind == "O" else value.name
    if isinstance(value, np.generic):
        return value.item()
    return encode(value) if isinstance(value, np.ndarray) else value
