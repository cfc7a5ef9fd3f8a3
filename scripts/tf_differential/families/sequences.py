"""Random streams, Fourier transforms, fused recurrent cells, and a graph's own checks."""

import numpy as np

from scripts.tf_differential.cases import Call, cases


@cases("RandomUniform", "RandomStandardNormal", "TruncatedNormal", "RandomUniformInt")
@cases(
    *(
        f"Stateless{name}{version}"
        for version in ("", "V2")
        for name in ("RandomUniform", "RandomNormal", "TruncatedNormal", "RandomUniformInt")
    )
)
def random(draw, op):
    shape, seed = draw.shape(2, high=7), draw.ints(2, -99, 99, "int64")
    inputs, options = [seed], {"dtype": draw.choice("float32", "float64", "float16")}
    if op.endswith("V2"):
        state = Call("StatelessRandomGetKeyCounter", seed)
        inputs = [state[0], state[1], draw.choice(1, 3, Call("StatelessRandomGetAlg"))]
    if "Int" in op:
        dtype = draw.choice("int32", "int64")
        inputs, options = [*inputs, draw.ints((), -9, 0, dtype), draw.ints((), 1, 999, dtype)], {}
    if op.startswith("Stateless"):
        return Call(op, shape, *inputs, **options)
    return Call(op, shape, *inputs[1:], seed=draw.integer(1, 99), seed2=draw.integer(0, 99), **options)


@cases("StatelessMultinomial")
def multinomial(draw, op):
    return Call(op, draw.floats(draw.shape(2)), draw.integer(1, 5), draw.ints(2, 0, 99))


@cases(*(f"{kind}FFT{rank}" for kind in ("", "I", "R", "IR") for rank in ("", "2D", "3D")), atol=1e-4)
def fourier(draw, op):
    rank = int(op[-2]) if op.endswith("D") else 1
    shape = draw.shape(rank + draw.integer(0, 1), low=3, high=5)
    if "RFFT" not in op:
        return Call(op, draw.array("complex64", shape))
    lengths = tuple(size - draw.integer(0, 1) for size in shape[-rank:])
    spectrum = Call(op.removeprefix("I"), draw.floats(shape), lengths)
    return Call(op, spectrum, lengths) if op.startswith("I") else spectrum


@cases("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def lstm(draw, op):
    steps, batch, width, units = draw.shape(4)
    x = (
        [draw.floats((batch, width))]
        if op == "LSTMBlockCell"
        else [np.int64(steps), draw.floats((steps, batch, width))]
    )
    shapes = [(batch, units)] * 2 + [(width + units, 4 * units)] + [(units,)] * 3 + [(4 * units,)]
    options = {} if op.endswith("V2") else {"forget_bias": draw.choice(1.0, 0.0)}
    return Call(
        op,
        *x,
        *map(draw.floats, shapes),
        cell_clip=draw.choice(3.0, -1.0, 0.5),
        use_peephole=draw.flag(),
        **options,
    )


@cases("GRUBlockCell")
def gru(draw, op):
    batch, width, units = draw.shape(3)
    shapes = (
        (batch, width),
        (batch, units),
        (width + units, 2 * units),
        (width + units, units),
        (2 * units,),
        (units,),
    )
    return Call(op, *map(draw.floats, shapes))


@cases("CheckNumerics", "CheckNumericsV2")
def check_numerics(draw, op):
    return Call(op, (1.0, draw.choice(2.0, 3.0, 4.0, np.nan, np.inf)), message="x")


@cases("Assert")
def assertion(draw, op):
    return Call(
        "ToBool", draw.array("int32", draw.shape(low=0)), after=[Call(op, draw.flag(0.7), [b"why", (1, 2)])]
    )


@cases("LSTMBlockCellGrad", "GRUBlockCellGrad")
def cell_gradient(draw, op):
    if op == "GRUBlockCellGrad":
        cell = gru(draw, "GRUBlockCell")
        return Call(op, *cell.inputs, cell[0], cell[1], cell[2], draw.floats(cell.inputs[1].shape))
    cell = lstm(draw, "LSTMBlockCell")
    grads = (draw.floats(cell.inputs[1].shape) for _ in range(2))
    return Call(op, *cell.inputs, *(cell[at] for at in range(6)), *grads, use_peephole=draw.flag())


@cases("GatherTree", old=True)
def beams(draw, op):
    shape = draw.shape(3)
    lengths, parents = draw.ints(shape[1], 0, shape[0] + 1), draw.ints(shape, 0, shape[2] - 1)
    return Call(op, draw.ints(shape, 0, 5), parents, lengths, 0)


@cases("BlockLSTMGrad", "BlockLSTMGradV2")
def lstm_gradient(draw, op):
    time, batch, width, units = draw.shape(4)
    steps, peephole = np.int64(draw.integer(1, time)), {"use_peephole": draw.flag()}
    shapes = (time, batch, width), *[(batch, units)] * 2, (width + units, 4 * units), *[units] * 3, 4 * units
    inputs = [draw.floats(shape, -1, 1) for shape in shapes]
    forward = Call(op.replace("Grad", ""), steps, *inputs, **peephole)
    gradients = (draw.floats((time, batch, units)) for _ in range(2))
    return Call(op, steps, *inputs, *(forward[at] for at in range(7)), *gradients, **peephole)
