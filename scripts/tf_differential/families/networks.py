"""Activations, losses, normalization and fake quantization, with their gradients."""

import numpy as np

from scripts.tf_differential.cases import Call, cases


def _float_type(draw):
    return draw.choice("float32", "float32", "float64", "float16")


def _with_kinks(draw, shape, dtype):
    """Values that include the points where activations bend, and those where exp overflows."""
    special = draw.rng.choice([0, 6, -100, 100, -20], shape)
    return np.where(draw.floats(shape) > 1, special, draw.floats(shape, -8, 8)).astype(dtype)


@cases("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Sigmoid", "Tanh")
def activation(draw, op):
    dtype = "int32" if op.startswith("Relu") and draw.flag(0.2) else _float_type(draw)
    alpha = {"alpha": draw.choice(0.2, 0.0, -0.5, 1.5)} if op == "LeakyRelu" else {}
    return Call(op, _with_kinks(draw, draw.shape(), dtype), **alpha)


@cases("ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad")
def activation_gradient(draw, op):
    dtype, shape = draw.choice("float32", "float64"), draw.shape()
    alpha = {"alpha": draw.choice(0.2, 0.0, -0.5, 1.5)} if op == "LeakyReluGrad" else {}
    return Call(op, draw.array(dtype, shape), _with_kinks(draw, shape, dtype), **alpha)


@cases("SigmoidGrad", "TanhGrad")
def gradient_from_output(draw, op):
    dtype, shape = draw.choice("float32", "float64", "float16", "complex64"), draw.shape()
    return Call(op, np.asarray(draw.array(dtype, shape) / 2), draw.array(dtype, shape))


@cases("Softmax", "LogSoftmax", "L2Loss")
def softmax(draw, op):
    shape = draw.shape(draw.integer(1, 4), low=0 if draw.flag(0.1) else 1)
    return Call(op, _with_kinks(draw, shape, draw.choice("float32", "float64")))


@cases("BiasAdd", "BiasAddV1", "BiasAddGrad")
def bias(draw, op):
    dtype, shape = draw.choice("float32", "float64", "int32"), draw.shape(draw.integer(2, 5))
    layout = {} if op == "BiasAddV1" else {"data_format": draw.choice("NHWC", "NCHW")}
    channels = 1 if draw.flag(0.1) else shape[1 if "NCHW" in layout.values() else -1]
    return Call(
        op, draw.array(dtype, shape), *([] if "Grad" in op else [draw.array(dtype, (channels,))]), **layout
    )


@cases("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(draw, op):
    dtype, (rows, classes) = draw.choice("float32", "float64"), draw.shape(2)
    if op.startswith("Sparse"):
        labels = draw.ints((rows,), -draw.flag(0.1), classes - draw.flag(0.9), draw.choice("int32", "int64"))
    else:
        labels = draw.floats((draw.choice(rows, 1), classes), 0, 1, dtype)
    return Call(op, _with_kinks(draw, (rows, classes), dtype), labels)


@cases("InTopK", "InTopKV2")
def in_top_k(draw, op):
    scores, k = draw.ints((6, 5), 0, 3, "float32"), draw.integer(0, 5)
    scores[0, draw.integer(0, 4)] = draw.choice(1, np.nan, np.inf)
    targets = draw.ints((6,), -1, 5)
    return Call(op, scores, targets, k=k) if op == "InTopK" else Call(op, scores, targets, k)


@cases("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", rtol=2e-3, atol=2e-3)
def fused_batch_norm(draw, op):
    data_format = draw.choice("NHWC", "NCHW", *(["NDHWC", "NCDHW"] if op.endswith("3") else []))
    shape = draw.shape(len(data_format))
    vector = (shape[data_format.index("C")],)
    dtype = "float32" if op == "FusedBatchNorm" else draw.choice("float32", "float32", "float16")
    x, scale = draw.array(dtype, shape), draw.floats(vector)
    statistics = [draw.floats(vector), draw.floats(vector, 0.1, 2)]
    options = {"data_format": data_format, "is_training": draw.flag(), "epsilon": draw.choice(1e-4, 0.1)}
    factor = draw.choice(1.0, 0.3)
    empty = [draw.floats((0,))] * 2 if options["is_training"] and factor == 1 else None
    y = Call(
        op, x, scale, draw.floats(vector), *(empty or statistics), exponential_avg_factor=factor, **options
    )
    if data_format[1] == "C" and not options["is_training"]:  # The CPU has no kernel for this gradient.
        return y[0], y[1], y[2]
    saved = [y[3], y[4]] if options["is_training"] else statistics
    reserved = [y[5]] if op.endswith("3") else []
    name = op.replace("Norm", "NormGrad")
    gradients = Call(name, draw.array(dtype, shape), x, scale, *saved, *reserved, **options)
    return y[0], y[1], y[2], gradients[0], gradients[1], gradients[2]


@cases(
    "BatchNormWithGlobalNormalization", "BatchNormWithGlobalNormalizationGrad", old=True, rtol=1e-4, atol=1e-4
)
def global_batch_norm(draw, op):
    x = draw.floats(draw.shape(4))
    vector = x.shape[-1:]
    last = draw.floats(x.shape if "Grad" in op else vector)
    vectors = draw.floats(vector), draw.floats(vector, 0.1, 2), draw.floats(vector)
    return Call(op, x, *vectors, last, variance_epsilon=0.01, scale_after_normalization=draw.flag())


@cases("LRN", rtol=1e-4, atol=1e-4)
def local_response_norm(draw, op):
    x = draw.floats((*draw.shape(3, high=2), draw.integer(1, 12)))
    options = {
        "depth_radius": draw.choice(0, 1, 2, 5, 20),
        "bias": draw.choice(1.0, 2.0),
        "alpha": draw.choice(1.0, 0.01),
        "beta": draw.choice(0.5, 0.75, 1.0),
    }
    y = Call(op, x, **options)
    return y, Call("LRNGrad", draw.floats(x.shape), x, y, **options)


@cases("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantization(draw, op):
    x = draw.floats(draw.shape(draw.choice(1, 2, 4)), -4, 4)
    low = draw.floats(x.shape[-1:] if "PerChannel" in op else (), -3, 1)
    ends = [low, np.asarray(low + draw.floats(low.shape, 0.5, 4))]
    options = {"num_bits": draw.choice(8, 2, 5), "narrow_range": draw.flag()}
    if op.endswith("Args"):
        options |= {"min": float(ends[0]), "max": float(ends[1])}
        ends = []
    elif draw.flag(0.15):
        ends = [np.zeros_like(low)] * 2
    return Call(op, x, *ends, **options), Call(f"{op}Gradient", draw.floats(x.shape), x, *ends, **options)


@cases("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(draw, op):
    x = draw.floats(draw.shape(3, low=2), -4, 4)
    axis, bits = draw.integer(-1, 2) if op.endswith("3") else -1, draw.choice(8, 4)
    shape = () if axis == -1 else (x.shape[axis],)
    inputs = x, draw.floats(shape, -3, -0.1), draw.floats(shape, 0.1, 3)
    options = {name: draw.flag() for name in ("signed_input", "range_given", "narrow_range")}
    if op.endswith("3"):
        return Call(op, *inputs, bits, axis=axis, **options)
    return Call(
        op, *inputs, num_bits=bits, axis=axis, round_mode=draw.choice("HALF_TO_EVEN", "HALF_UP"), **options
    )


@cases("Dequantize")
def dequantize(draw, op):
    dtype, mode = (
        draw.choice("uint8", "int8", "uint16", "int16"),
        draw.choice("MIN_COMBINED", "MIN_FIRST", "SCALED"),
    )
    x = draw.ints(draw.shape(2), np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
    axis = -1 if mode == "MIN_FIRST" else draw.integer(-1, 1)
    shape = () if axis == -1 else (x.shape[axis],)
    ends = draw.floats(shape, -3, 0), draw.floats(shape, 0.1, 3)
    return Call(
        op, Call("Bitcast", x, type=f"q{dtype}"), *ends, mode=mode, axis=axis, narrow_range=draw.flag()
    )


@cases("CTCGreedyDecoder", "CTCBeamSearchDecoder")
def ctc_decoder(draw, op):
    logits = draw.floats((7, 2, draw.integer(2, 5)))
    lengths, merge = draw.ints((2,), 0 if draw.flag(0.2) else 3, 7), draw.flag()
    if op == "CTCGreedyDecoder":
        return Call(op, logits, lengths, merge_repeated=merge, blank_index=draw.integer(-2, 1))
    width = draw.choice(2, 3, 10, 100)
    return Call(op, logits, lengths, merge_repeated=merge, beam_width=width, top_paths=draw.integer(1, 2))


@cases("CTCLoss")
def ctc_loss(draw, op):
    indices = np.int64([(row, column) for row in range(2) for column in range(draw.integer(1, 4))])
    flags = "preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs"
    inputs = draw.floats((7, 2, 4)), indices, draw.ints((len(indices),), 0, 2), draw.ints((2,), 2, 7)
    return Call(op, *inputs, **{flag: draw.flag() for flag in flags})
