"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ckptscope.runtime.arrays import Array, ArrayModule, HostArray, OpError
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import activations, quantization, recurrent
from ckptscope.runtime.kernels.linalg import matmul
from ckptscope.runtime.kernels.recurrent import Cell, Map
from ckptscope.runtime.registry import onnx_op

_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda xp, x, alpha: xp.where(x > alpha, x, 0), (1.0,)),
    "elu": (activations.elu, (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda xp, x, alpha, beta: alpha * x + beta, (None, None)),
    "scaledtanh": (lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x), (None, None)),
}
"""Each function, with the defaults of the alpha and beta that it takes; None where there is none."""
_IS_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class _Layer:
    """The attributes that the three ops share."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0

    @property
    def count(self) -> int:
        """How many directions it runs in."""
        return len(_IS_REVERSED[self.direction])

    def check(self, gates: int, w: Array, r: Array, b: Array | None, p: Array | None = None) -> int:
        """The hidden size, once the weights are found to fit it."""
        size = self.hidden_size or r.shape[-1]
        rows = (self.count, gates * size)
        shapes = (*rows, w.shape[-1]), (*rows, size), (self.count, 2 * gates * size), (self.count, 3 * size)
        for name, value, shape in zip("WRBP", (w, r, b, p), shapes, strict=True):
            _check_shape(name, value, shape)
        return size

    def functions(self, xp: ArrayModule, defaults: tuple[str, ...]) -> list[list[Map]]:
        """Each direction's activations. Only the first two have their inputs clipped."""
        each = len(defaults)
        names = self.activations or defaults * self.count
        if len(names) < each * self.count:
            raise OpError(f"it needs {each * self.count} activations, but has {len(names)}")
        parameters = iter(self.activation_alpha), iter(self.activation_beta)
        made = [
            _activation(xp, name, parameters, self.clip if at % each < 2 else None)
            for at, name in enumerate(names)
        ]
        return [made[way * each : (way + 1) * each] for way in range(self.count)]

    def run(
        self,
        xp: ArrayModule,
        x: Array,
        lengths: HostArray | None,
        initial: Sequence[Array | None],
        size: int,
        prepare: Callable[[int, Array], tuple[Array, Cell]],
    ) -> tuple[Array, ...]:
        """`prepare` gives one direction's projected inputs and its cell."""
        if x.ndim != 3:
            raise OpError("X must have 3 axes")
        if self.layout:
            x, *initial = (None if part is None else part.swapaxes(0, 1) for part in (x, *initial))
        steps, batch = x.shape[:2]
        _check_shape("sequence_lens", lengths, (batch,))
        if lengths is not None and ((lengths < 0) | (lengths > steps)).any():
            raise OpError(f"sequence_lens must be from 0 to {steps}")
        states = [xp.zeros((self.count, batch, size), x.dtype) if s is None else s for s in initial]
        for state in states:
            _check_shape("an initial state", state, (self.count, batch, size))
        outputs, finals = [], []
        for way, reverse in enumerate(_IS_REVERSED[self.direction]):
            inputs, cell = prepare(way, x)
            y, final = recurrent.unroll(
                xp, cell, inputs, tuple(s[way] for s in states), lengths, reverse=reverse
            )
            outputs.append(y)
            finals.append(final)
        y = xp.stack(outputs, 1)
        last = (xp.stack(list(parts), self.layout) for parts in zip(*finals, strict=True))
        return y.transpose(2, 0, 1, 3) if self.layout else y, *last


def _check_attributes(attributes: Mapping[str, Any]) -> Iterator[str]:
    for name, choices in (("direction", tuple(_IS_REVERSED)), ("layout", (0, 1))):
        if name in attributes and attributes[name] not in choices:
            yield f"{name}={attributes[name]!r} is not supported"
    names = attributes.get("activations", ())
    for name in names if isinstance(names, tuple) else (names,):
        if str(name).lower() not in _ACTIVATIONS:
            yield f"the activation {name!r} is not supported"


_TRAITS: dict[str, Any] = {
    "host": ("lengths",),
    "accepts": tuple(_Layer.__dataclass_fields__),
    "check": _check_attributes,
}


def _check_shape(name: str, value: Array | None, shape: tuple[int, ...]) -> None:
    if value is not None and value.shape != shape:
        raise OpError(f"{name} must have the shape {list(shape)}, not {list(value.shape)}")


def _activation(xp: ArrayModule, name: str, parameters: Sequence[Iterator[float]], clip: float | None) -> Map:
    """Activations take their alphas and betas in turn from the node's two lists."""
    function, defaults = _ACTIVATIONS[name.lower()]
    values = [next(given, default) for given, default in zip(parameters, defaults, strict=False)]
    if None in values:
        raise OpError(f"the activation {name} needs an alpha and a beta")
    return lambda x: function(xp, x if clip is None else xp.clip(x, -clip, clip), *values)


def _add_biases(x: Array, b: Array | None, way: int) -> Array:
    """B has the biases of W's product, then those of R's."""
    return x if b is None else x + b[way].reshape(2, -1).sum(axis=0)


@onnx_op("RNN", since=7, **_TRAITS)
def rnn(
    ctx: OpContext,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: HostArray | None = None,
    h: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    xp, layer = ctx.xp, _Layer(**attributes)
    functions = layer.functions(xp, ("Tanh",))

    def prepare(way: int, x: Array) -> tuple[Array, Cell]:
        cell = recurrent.simple_cell(partial(_times, r[way].T), functions[way][0])
        return _add_biases(matmul(xp, x, w[way].T), b, way), cell

    return layer.run(xp, x, lengths, [h], layer.check(1, w, r, b), prepare)


@onnx_op("GRU", since=7, **_TRAITS)
def gru(
    ctx: OpContext,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: HostArray | None = None,
    h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    xp, layer = ctx.xp, _Layer(**attributes)
    size, functions = layer.check(3, w, r, b), layer.functions(xp, ("Sigmoid", "Tanh"))

    def prepare(way: int, x: Array) -> tuple[Array, Cell]:
        bias = xp.zeros(6 * size, x.dtype) if b is None else b[way]
        inputs = matmul(xp, x, w[way].T) + bias[: 3 * size]
        inputs[..., : 2 * size] += bias[3 * size : 5 * size]
        reset_after = bool(linear_before_reset)
        return inputs, recurrent.gru_cell(r[way], bias[5 * size :], functions[way], reset_after=reset_after)

    return layer.run(xp, x, lengths, [h], size, prepare)


@onnx_op("LSTM", since=7, **_TRAITS)
def lstm(
    ctx: OpContext,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: HostArray | None = None,
    h: Array | None = None,
    c: Array | None = None,
    p: Array | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    xp, layer = ctx.xp, _Layer(**attributes)

    def prepare(way: int, x: Array) -> tuple[Array, Cell]:
        cell = _lstm_cell(xp, layer, way, partial(_times, r[way].T), p, input_forget)
        return _add_biases(matmul(xp, x, w[way].T), b, way), cell

    return layer.run(xp, x, lengths, [h, c], layer.check(4, w, r, b, p), prepare)


@onnx_op("DynamicQuantizeLSTM", domain="com.microsoft", **_TRAITS)
def dynamic_quantize_lstm(
    ctx: OpContext,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    lengths: HostArray | None,
    h: Array | None,
    c: Array | None,
    p: Array | None,
    w_scale: Array,
    w_zero: Array,
    r_scale: Array,
    r_zero: Array,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    """An LSTM whose weights are stored transposed, and whose products' inputs are quantized as they come."""
    xp, layer = ctx.xp, _Layer(**attributes)

    def prepare(way: int, x: Array) -> tuple[Array, Cell]:
        recur = partial(quantization.dynamic_matmul, xp, b=r[way], b_scale=r_scale[way], b_zero=r_zero[way])
        inputs = quantization.dynamic_matmul(xp, x, w[way], w_scale[way], w_zero[way])
        return _add_biases(inputs, b, way), _lstm_cell(xp, layer, way, recur, p, input_forget)

    return layer.run(
        xp, x, lengths, [h, c], layer.check(4, w.swapaxes(1, 2), r.swapaxes(1, 2), b, p), prepare
    )


def _lstm_cell(xp: ArrayModule, layer: _Layer, way: int, recur: Map, p: Array | None, coupled: int) -> Cell:
    functions = layer.functions(xp, ("Sigmoid", "Tanh", "Tanh"))[way]
    return recurrent.lstm_cell(recur, None if p is None else p[way], functions, coupled=bool(coupled))


def _times(matrix: Array, rows: Array) -> Array:
    return rows @ matrix
