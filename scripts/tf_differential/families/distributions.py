"""Random ops whose draws are not TensorFlow's, compared by the moments of many draws."""

import numpy as np

from scripts.tf_differential.cases import Call, cases

_COUNT = 200_000
_SAMPLING_ERROR = {"rtol": 0.04, "atol": 0.02}


def _moments(samples, axis=0):
    values = Call("Cast", samples, DstT="float32")
    return Call("Mean", values, axis), Call("Mean", Call("Square", values), axis)


@cases("RandomUniform", "RandomStandardNormal", "TruncatedNormal", **_SAMPLING_ERROR)
def unseeded(draw, op):
    return _moments(Call(op, (_COUNT, *draw.shape(1, high=2)), dtype=draw.choice("float32", "float64")))


@cases("RandomGamma", "RandomPoisson", "RandomPoissonV2", **_SAMPLING_ERROR)
def parameterized(draw, op):
    samples = Call(op, (_COUNT,), draw.floats(draw.shape(draw.integer(0, 1), high=2), 0.5, 12))
    return _moments(samples)


@cases("Multinomial", **_SAMPLING_ERROR)
def categories(draw, op):
    return _moments(Call(op, draw.floats(draw.shape(2)), _COUNT), axis=1)


@cases("RandomShuffle", **_SAMPLING_ERROR)
def shuffle(draw, op):
    shuffled = Call(op, Call("LinSpace", 0.0, draw.floats((), 1, 2), _COUNT))
    return (*_moments(shuffled), *_moments(Call("Slice", shuffled, (0,), (_COUNT // 2,))))


@cases("UniformCandidateSampler", "LogUniformCandidateSampler", **_SAMPLING_ERROR)
def candidates(draw, op):
    unique = draw.flag()
    classes = _COUNT if unique else draw.integer(2, 9)
    labels = draw.ints((3, 2), 0, min(classes, 50) - 1, "int64")
    sampler = Call(op, labels, num_true=2, num_sampled=_COUNT // 4, unique=unique, range_max=classes)
    shares = Call("RealDiv", Call("Cast", sampler[0], DstT="float32"), float(classes))
    return (*_moments(shares), sampler[1], Call("Mean", sampler[2], 0))


@cases("ComputeAccidentalHits")
def hits(draw, op):
    sampled = draw.rng.permutation(9)[:4].astype(np.int64)
    return Call(op, draw.ints((3, 2), 0, 8, "int64"), sampled, num_true=2)


@cases("StatelessRandomUniformFullIntV2")
def bits(draw, op):
    state = Call("StatelessRandomGetKeyCounterAlg", draw.ints(2, 0, 99))
    dtype = draw.choice("uint32", "uint64", "int32", "int64")
    return Call(op, draw.shape(2), state[0], state[1], state[2], dtype=dtype)
