"""What an op means, in terms that are the same for every dialect."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple


class Family(StrEnum):
    """Ops that do one job."""

    OTHER = auto()
    INPUT = auto()
    BATCH = auto()
    """It hands out what a queue, an iterator or a reader holds."""
    CONSTANT = auto()
    """It holds its tensor in the attribute `value`."""
    VARIABLE = auto()
    TABLE = auto()
    IDENTITY = auto()
    READ = auto()
    """It gives a variable's values."""
    CAST = auto()
    QUANTIZE = auto()
    DEQUANTIZE = auto()
    SWITCH = auto()
    ENTER = auto()
    MERGE = auto()
    EXIT = auto()
    NEXT_ITERATION = auto()
    LOOP_CONDITION = auto()
    CONTROL_TRIGGER = auto()
    CALL = auto()
    BRANCH = auto()
    LOOP = auto()
    GROUP = auto()
    """It computes nothing, and only orders other nodes."""
    RESHAPE = auto()
    TRANSPOSE = auto()
    SLICE = auto()
    CONCAT = auto()
    PAD = auto()
    REPEAT = auto()
    LOOKUP = auto()
    ONE_HOT = auto()
    SHAPE = auto()
    """Its result depends on the shape of its input, and not on the values."""
    FILL = auto()
    SELECT = auto()
    """It takes each element from one of two inputs, by a condition."""
    MATMUL = auto()
    CONV = auto()
    RECURRENT = auto()
    POOL = auto()
    RESIZE = auto()
    NORM = auto()
    ACTIVATION = auto()
    SOFTMAX = auto()
    DROPOUT = auto()
    REDUCE = auto()
    LOSS = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SIGN = auto()
    """It changes signs alone."""
    FLOOR = auto()
    MATH = auto()
    """Any other function of each element."""
    AT_LEAST = auto()
    ASSIGN = auto()
    UPDATE = auto()
    """It changes a variable by a value, or changes a part of it."""
    OPTIMIZER = auto()
    TABLE_LOOKUP = auto()
    TABLE_UPDATE = auto()
    TABLE_FILL = auto()
    PARSE = auto()


_FORWARDING = {Family.IDENTITY, Family.READ, Family.CAST, Family.DEQUANTIZE, Family.SWITCH, Family.ENTER}
_WRITING = {Family.ASSIGN, Family.UPDATE, Family.OPTIMIZER}


class Trait(StrEnum):
    """What an op is, where its family does not say enough."""

    TUPLE = auto()
    """It passes each input on, as the output at the same position."""
    PACKING = auto()
    """It only moves values into lists or into the batch, or out of them."""
    STEPS = auto()
    """It does so with the steps of its first input."""
    MASK = auto()
    """It makes a mask that the framework passes along unseen."""
    DECODER = auto()
    """It decodes the bytes of a picture or a sound."""
    FILE = auto()
    VARYING = auto()
    """Its result differs from run to run."""
    MEAN = auto()
    ROOT = auto()
    POWER = auto()
    ERF = auto()
    TANH = auto()
    SIGMOID = auto()
    NAN_TEST = auto()
    BATCH_NORM = auto()
    SUPPRESSION = auto()
    """It chooses among boxes that overlap."""


class NodeRole(StrEnum):
    """What a node is there for. One that serves several has the first of them."""

    MODEL = "model"
    INPUT_PIPELINE = "input pipeline"
    GRADIENT = "gradient"
    OPTIMIZER = "optimizer"
    """With the other updates of variables, such as moving averages and counters."""
    SUMMARY = "summary"
    INITIALIZER = "initializer"
    SAVER = "saver"


class OpFacts(NamedTuple):
    family: Family = Family.OTHER
    operands: tuple[str, ...] = ()
    """What each input is: `data`, `kernel`, `recurrent`, `bias`; a normalization's
    `gamma`, `beta`, `mean` and
    `variance`; quantization's `scale` and `zero_point`; `indices`, `keys`, `axis`, `depth`, `shape`,
    `permutation`, `rate`; or `setting` for any other that configures the op and is not learned."""
    forwards: int | None = None
    """The input whose values it passes on, in the same shape."""
    writes: tuple[int, ...] = ()
    """The inputs that it changes."""
    role: NodeRole = NodeRole.MODEL
    layouts: tuple[str, ...] = ()
    """For each input of a product or a convolution, a letter an axis: `n` for the batch, `i` for inputs,
    `o` for outputs, and `*` for all axes of space."""
    groups: int = 1
    axis: int = 0
    """Of a lookup, unless an operand gives it."""
    permutation: tuple[int, ...] | None = None
    """Of a transpose, unless an operand gives it. With neither, the axes are reversed."""
    epsilon: float = 0.0
    gates: str = ""
    """Of a recurrent op, a letter each in its order: `ifco` in an LSTM, `rzn` in a GRU."""

    def operand(self, position: int) -> str:
        return self.operands[position] if position < len(self.operands) else ""

    def layout(self, position: int, rank: int) -> str | None:
        """The letters for an input of this rank, with `d`, `h` and `w` for space."""
        letters = self.layouts[position] if position < len(self.layouts) else ""
        letters = letters.replace("*", "dhw"[5 - rank :] if 3 <= rank <= 5 else "*" * (rank + 1))
        return letters if letters and len(letters) == rank else None


def op(family: Family, operands: str = "", *layouts: str) -> OpFacts:
    """A row of a dialect's table, with what follows from the family filled in."""
    forwards, writes = 0 if family in _FORWARDING else None, (0,) if family in _WRITING else ()
    return OpFacts(family, tuple(operands.split()), forwards, writes, layouts=layouts)
