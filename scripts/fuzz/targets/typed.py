"""What users type: index expressions, feed values and serialized examples."""

from contextlib import suppress

import numpy as np

from ckptscope.analysis.run.feed_values import parse_feed
from ckptscope.analysis.values.selection import select
from ckptscope.errors import CkptscopeError
from ckptscope.model import Model, Tensor, TensorMap, ValueType
from ckptscope.model.dtypes import from_numpy
from ckptscope.readers.tensorflow.examples import read_features
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.runtime.feeds import FeedError, convert_feed
from scripts.fuzz.messages import Mutator
from scripts.fuzz.mutation import mutate_text
from scripts.fuzz.targets import target


@target
def index_expression():
    arrays = {"w": np.arange(120.0).reshape(4, 5, 6), "s": np.array([b"a", b"b"], object), "n": np.float32(1)}
    model = Model("m", "npz", TensorMap(Tensor.from_array(name, array) for name, array in arrays.items()))
    seeds = (
        "0, :5",
        "..., -1",
        "[0, 2], None, ::-2",
        "1:3, [[0], [1]], [True, False] ",
        "()",
        "-1,",
        "0:1:1",
    )
    words = (
        "...",
        "None",
        "True",
        "False",
        "()",
        "[]",
        "1.5",
        "1j",
        "'a'",
        "b''",
        "{}",
        "{1}",
        "*",
        "-",
        "+",
    )

    def attempt(rng, folder):
        with suppress(CkptscopeError):
            part = select(
                model, f"{rng.choice('wwwwsn')}[{mutate_text(rng, rng.choice(seeds), words)}]"
            ).tensor
            assert part.numpy().shape == part.shape
            return True
        return False

    return attempt


@target
def feed_literal():
    dtypes = [from_numpy(np.dtype(name)) for name in ("f2", "f4", "i1", "i8", "u8", "?", "c8", "O")]
    types = [ValueType(dtype, shape) for dtype in (None, *dtypes) for shape in (None, (None, 2))]
    types += [ValueType(container=kind, element=types[4]) for kind in ("sequence", "optional", "map")]
    seeds = (
        "1.5",
        "[[1, 2], [3, 4]]",
        "[True, false]",
        "[.5, 1., +2e3, -inf, nan]",
        '["a", "\\u00e9"]',
        '{"a": 1}',
    )
    words = ("null", "[]", "{}", "[" * 70 + "]" * 70, "\\ud800", "\ufeff", "٣", "1e400", "true")

    def attempt(rng, folder):
        declared = rng.choice(types)
        with suppress(CkptscopeError, FeedError):
            convert_feed(
                parse_feed("x", mutate_text(rng, rng.choice(seeds), words), declared),
                declared,
                check_shape=True,
            )
            return True
        return False

    return attempt


@target
def example():
    lists = {"bytes_list": [b"a", b"\xff"], "float_list": [1.5, 2], "int64_list": [-1, 300]}
    message = message_class("Example")()
    for kind, values in lists.items():
        getattr(message.features.feature[kind[0]], kind).value.extend(values)
    seed = message.SerializeToString(deterministic=True)
    mutator = Mutator([seed])

    def attempt(rng, folder):
        with suppress(CkptscopeError):
            for dtype, values in read_features(mutator.mutate(rng, seed), where="x").values():
                np.array(values, object if dtype == "string" else dtype)
            return True
        return False

    return attempt
