"""The functions between layers. `o` is `keras.ops` in Keras 3, and TensorFlow in Keras 2."""

import numpy as np
import tensorflow as tf

from scripts.differential.keras.build import IS_3, keras, models

_UNARY = "abs ceil cos cosh exp expm1 floor negative round sign sin sinh square tanh erf sigmoid softplus"
_BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
_NETS = "relu relu6 elu selu gelu silu leaky_relu softmax log_softmax softsign"
_BOTH = {
    "operators": lambda o, x, y: [
        x + 1,
        2 - x,
        x * y,
        x / 3,
        1 / y,
        -x,
        abs(x) ** 0.5,
        x // 0.7,
        x % 0.7,
        x > y,
    ],
    "constants": lambda o, x, y: [x - np.arange(6, dtype="f4"), x * np.float32([[1], [2], [3], [4]])],
    "indexing": lambda o, x, y: [x[:, 1], x[:, :, ::-2] if IS_3 else x[..., ::-2], x[:, None, 1:3], x[0]],
    "shapes": lambda o, x, y: [
        o.reshape(x, (-1, 3, 8)),
        o.transpose(x, (0, 2, 1)),
        o.squeeze(o.expand_dims(x, 1), 1),
    ],
    "joins": lambda o, x, y: [
        o.stack([x, y], 1),
        o.tile(x, (1, 2, 1)),
        o.repeat(x, 2, axis=1),
        *o.split(x, 2, axis=2),
    ],
    "products": lambda o, x, y: [
        o.matmul(x, o.transpose(y, (0, 2, 1))),
        o.where(x > 0, x, y),
        o.cast(x, "int32"),
    ],
    "padding": lambda o, x, y: [
        o.pad(x, [[0, 0], [1, 2], [0, 1]]),
        o.pad(x, [[0, 0], [1, 1], [2, 0]], mode="reflect" if IS_3 else "REFLECT"),
    ],
    "extremes": lambda o, x, y: [o.argmax(x, axis=1), o.argmin(x, axis=-1), o.zeros_like(x), o.ones_like(x)],
}
_IN_2 = {
    "unary": lambda o, x, y: [getattr(o.math, name)(x) for name in _UNARY.split()],
    "binary": lambda o, x, y: [
        getattr(o.math, name)(x, y) for name in f"{_BINARY} squared_difference".split()
    ],
    "nets": lambda o, x, y: [getattr(o.nn, name)(x) for name in _NETS.split()],
    "reductions": lambda o, x, y: [
        getattr(o.math, f"reduce_{name}")(x, axis=axis, keepdims=axis == 1)
        for name in ("sum", "mean", "max", "min", "prod", "std", "variance", "logsumexp")
        for axis in (1, [1, 2])
    ],
    "others": lambda o, x, y: [
        *(o.concat([x, y], 1), o.clip_by_value(x, -1, 1), o.math.l2_normalize(x, axis=-1), o.reverse(x, [1])),
        *(
            o.gather(x, [2, 0], axis=1),
            o.add_n([x, y]),
            o.reshape(x, [o.shape(x)[0], -1]),
            x[:, : o.shape(y)[0]],
        ),
        *(*o.split(x, [1, -1], axis=1), *o.unstack(x, axis=1), o.image.resize(x[..., None], (5, 3))),
        *(o.nn.bias_add(x, np.ones(6, "f4")), o.matmul(x, y, transpose_b=True), o.math.rsqrt(abs(x))),
    ],
}
_IN_3 = {
    "unary": lambda o, x, y: [getattr(o, name)(x) for name in _UNARY.split()],
    "binary": lambda o, x, y: [getattr(o, name)(x, y) for name in _BINARY.split()],
    "nets": lambda o, x, y: [
        getattr(o, name)(x) for name in f"{_NETS} hard_sigmoid hard_silu log_sigmoid".split()
    ],
    "reductions": lambda o, x, y: [
        getattr(o, name)(x, axis=axis, keepdims=axis == 1)
        for name in ("sum", "mean", "max", "min", "prod", "std", "var", "logsumexp", "amax")
        for axis in (1, (1, 2))
    ],
    "others": lambda o, x, y: [
        *(o.concatenate([x, y], 1), o.clip(x, -1, 1), o.flip(x, 1), o.take(x, [2, -1], axis=1)),
        *(*o.split(x, [1, 3], axis=1), o.swapaxes(x, 1, 2), o.einsum("abc,adc->abd", x, y), o.rsqrt(abs(x))),
    ],
}
FUNCTIONS = {f"functions: {name}": each for name, each in (_BOTH | (_IN_3 if IS_3 else _IN_2)).items()}


@models(*FUNCTIONS)
def function(draw, name):
    def apply(x, y):
        return FUNCTIONS[name](keras.ops if IS_3 else tf, x, y)

    return apply, draw.floats((2, 4, 6)), draw.floats((2, 4, 6))
