"""Ops with weights or windows."""

import numpy as np

from scripts.differential.cases import cases
from scripts.differential.tflite.build import ACTIVATIONS, Value, drawn, like, one_op, typed

_KINDS = ("float32", "int8", "uint8", "int16", "hybrid")


def _named(*ops, kinds=_KINDS):
    return cases(*(f"{op} {kind}" for op in ops for kind in kinds))


def _weighted(draw, kind, x_shape, shape, axis, depth, *, by_channel=True):
    """The input, the weights, the bias and the output."""
    x = drawn(draw, "float32" if kind == "hybrid" else kind, x_shape)
    weights = drawn(
        draw, kind if kind in ("float32", "uint8") else "int8", shape, 1, symmetric=kind != "uint8"
    )
    if kind not in ("float32", "uint8") and by_channel:
        weights = weights._replace(scale=weights.scale * draw.floats((shape[axis],), 0.3, 1), axis=axis)
    if x.scale is None:
        return x, weights.constant(), draw.floats((shape[axis],)), typed("float32")
    most = 500_000 if kind == "int16" else 3000
    codes = draw.ints(
        (shape[axis],), -most, most, draw.choice("int64", "int32") if kind == "int16" else "int32"
    )
    out = like(drawn(draw, kind, (), 3 * depth**0.5))
    return x, weights.constant(), Value(codes, x.scale * weights.scale, kind="constant"), out


def _window(draw, *, dilates=True):
    options = {"padding": draw.integer(0, 1), "stride_h": draw.integer(1, 3), "stride_w": draw.integer(1, 3)}
    options["fused_activation_function"] = draw.choice(*ACTIVATIONS)
    return options | {f"dilation_{axis}_factor": draw.choice(1, 1, 2) for axis in "hw" if dilates}


def _image(draw, channels):
    return draw.integer(1, 2), draw.integer(5, 9), draw.integer(5, 9), channels


@_named("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(draw, name):
    (op, kind), taps, channels = name.split(), draw.shape(2, high=3), draw.choice(1, 2, 3, 4, 70)
    if op == "CONV_2D":
        groups = draw.choice(1, 1, 1, 2)
        shape, by_channel = (groups * draw.integer(1, 4), *taps, channels), draw.flag(0.7)
        *inputs, out = _weighted(
            draw, kind, _image(draw, channels * groups), shape, 0, channels * 4, by_channel=by_channel
        )
        return one_op(op, inputs, out, "Conv2D", **_window(draw))
    times = draw.integer(1, 2)
    *inputs, out = _weighted(draw, kind, _image(draw, channels), (1, *taps, channels * times), 3, 4)
    return one_op(op, inputs, out, "DepthwiseConv2D", depth_multiplier=times, **_window(draw))


@_named("TRANSPOSE_CONV")
def transposed(draw, name):
    options, taps, image = _window(draw, dilates=False), draw.shape(2, high=4), draw.shape(4)
    x, weights, bias, out = _weighted(draw, name.split()[1], image, (3, *taps, image[3]), 0, 4)
    steps = zip(image[1:3], (options["stride_h"], options["stride_w"]), taps, strict=True)
    sizes = [
        (n - 1) * step + (size if options["padding"] else 1) + draw.integer(0, step - 1)
        for n, step, size in steps
    ]
    inputs = [np.int32([image[0], *sizes, 3]), weights, x, *([bias] if draw.flag(0.8) else [])]
    return one_op("TRANSPOSE_CONV", inputs, out, "TransposeConv", **options)


@cases("CONV_3D", "CONV_3D_TRANSPOSE")
def volumes(draw, op):
    options, taps = (
        _window(draw, dilates=op == "CONV_3D") | {"stride_d": draw.integer(1, 2)},
        draw.shape(3, high=3),
    )
    x, bias = drawn(draw, "float32", (1, *draw.shape(3, 5, 6), 2)), draw.floats((3,))
    if op == "CONV_3D":
        return one_op(op, [x, draw.floats((*taps, 2, 3)), bias], typed("float32"), "Conv3D", **options)
    steps = zip(x.array.shape[1:4], (options[f"stride_{axis}"] for axis in "dhw"), taps, strict=True)
    sizes = [(n - 1) * step + (size if options["padding"] else step) for n, step, size in steps]
    inputs = [np.int32([1, *sizes, 3]), draw.floats((*taps, 3, 2)), x, bias]
    return one_op(op, inputs, typed("float32"), "Conv3D", **options)


@_named("FULLY_CONNECTED")
def dense(draw, name):
    depth, units = draw.choice(3, 16, 700), draw.integer(1, 40)
    shapes = (*draw.shape(draw.integer(1, 2), high=8), depth), (units, depth)
    x, weights, bias, out = _weighted(draw, name.split()[1], *shapes, 0, depth, by_channel=draw.flag())
    options = {"keep_num_dims": draw.flag(), "asymmetric_quantize_inputs": draw.flag()}
    options["fused_activation_function"] = draw.choice(*ACTIVATIONS)
    return one_op(
        "FULLY_CONNECTED", [x, weights, bias if draw.flag(0.8) else None], out, "FullyConnected", **options
    )


@_named("BATCH_MATMUL", kinds=("float32", "int8", "int16", "hybrid"))
def batch_matmul(draw, name):
    kind, (rows, depth, columns), batch = (
        name.split()[1],
        draw.shape(3, high=12),
        draw.shape(draw.integer(0, 2)),
    )
    options = {"adj_x": draw.flag(), "adj_y": draw.flag(), "asymmetric_quantize_inputs": draw.flag()}
    batch = batch[:1] if kind == "hybrid" else batch  # With more axes, the kernel takes other rows' scales.
    own = "float32" if kind == "hybrid" else kind
    x = drawn(draw, own, (*batch, *(rows, depth)[:: -1 if options["adj_x"] else 1]))
    shape = (
        *batch[draw.integer(0, 2) :],
        *(depth, columns)[:: -1 if options["adj_y"] else 1],
    )
    y = (
        drawn(draw, "int8", shape, symmetric=True).constant()
        if kind == "hybrid"
        else drawn(draw, kind, shape)
    )
    return one_op("BATCH_MATMUL", [x, y], like(drawn(draw, own, (), 30)), "BatchMatMul", **options)


@_named("AVERAGE_POOL_2D", "MAX_POOL_2D", kinds=_KINDS[:4])
@cases("L2_POOL_2D float32")
def pool(draw, name):
    op, kind = name.split()
    x, size = (
        drawn(draw, kind, _image(draw, 3)),
        {f"filter_{each}": draw.integer(1, 4) for each in ("width", "height")},
    )
    return one_op(op, [x], like(x), "Pool2D", **size, **_window(draw, dilates=False))


@_named("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", kinds=_KINDS[:4])
def resize(draw, name):
    op, kind = name.split()
    x, options = (
        drawn(draw, kind, draw.shape(4, high=7)),
        draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True}),
    )
    return one_op(op, [x, np.int32(draw.shape(2, high=13))], like(x), op.title().replace("_", ""), **options)


def _kernel(draw, kind, *shape):
    return drawn(draw, "float32" if kind == "float32" else "int8", shape, 0.7, symmetric=True).constant()


def _state(*shape):
    return Value(np.zeros(shape, "f4"), kind="state")


def _lstm_weights(draw, kind, features, units, outputs):
    """The 17 of one direction."""
    first, has_peepholes = draw.flag(0.75) or None, draw.flag(0.3) or None
    present = (first, True, True, True)
    kernels = [each and _kernel(draw, kind, units, size) for size in (features, outputs) for each in present]
    peepholes = [each and has_peepholes and _kernel(draw, kind, units) for each in present[:3]]
    biases = [each and draw.floats((units,)) for each in present]
    projection = (
        [_kernel(draw, kind, outputs, units), draw.floats((outputs,))] if outputs != units else [None] * 2
    )
    return [*kernels, *peepholes, *biases, *projection]


@_named("UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", kinds=("float32", "hybrid"))
def lstm(draw, name):
    (op, kind), (batch, steps, features), units = name.split(), draw.shape(3, low=2), draw.integer(2, 6)
    options = {"fused_activation_function": draw.choice(4, 4, 1), "cell_clip": draw.choice(0.0, 0.7, 10.0)}
    options |= {"proj_clip": draw.choice(0.0, 0.5), "asymmetric_quantize_inputs": draw.flag()}
    options |= {} if op == "LSTM" else {"time_major": draw.flag()}
    outputs, lead = draw.choice(units, units, 3), (steps, batch)[:: 1 if options.get("time_major") else -1]
    x = drawn(draw, "float32", (batch, features) if op == "LSTM" else (*lead, features))
    weights, state = (
        _lstm_weights(draw, kind, features, units, outputs),
        [_state(batch, outputs), _state(batch, units)],
    )
    table = op.title().replace("_", "").replace("Lstm", "LSTM")
    if op.startswith("BI"):  # Merging outputs that have the batch first, the kernel writes past their end.
        inputs, merge = (
            [x, *weights, *_lstm_weights(draw, kind, features, units, outputs), *state * 2, *[None] * 9],
            draw.flag() and options["time_major"],
        )
        return one_op(op, inputs, [typed("float32")] * (2 - merge), table, merge_outputs=merge, **options)
    norms = (
        [None if each is None else draw.floats((units,)) for each in weights[11:15]] if draw.flag(0.3) else []
    )
    return one_op(op, [x, *weights, *state, *norms], typed("float32"), table, **options)


@cases("UNIDIRECTIONAL_SEQUENCE_LSTM int8")
def integer_lstm(draw, name):
    (batch, steps, features), units, time_major = (
        draw.shape(3, low=2, high=6),
        draw.integer(2, 8),
        draw.flag(),
    )
    x, hidden = (
        drawn(draw, "int8", (*(steps, batch)[:: 1 if time_major else -1], features)),
        like(drawn(draw, "int8", (), 1)),
    )
    kernels = [_kernel(draw, "int8", units, size) for size in (features, units) for _ in range(4)]
    biases = [
        Value(draw.ints((units,), -5000, 5000), x.scale * each.scale, kind="constant") for each in kernels[:4]
    ]
    cell = Value(np.zeros((batch, units), "i2"), 2.0 ** draw.integer(-14, -10), kind="state")
    state = [hidden._replace(array=np.zeros((batch, units), "i1"), kind="state"), cell]
    inputs = [x, *kernels, *[None] * 3, *biases, None, None, *state, *[None] * 4]
    options = {
        "fused_activation_function": 4,
        "cell_clip": draw.choice(0.0, 0.7, 10.0),
        "time_major": time_major,
    }
    inner = [*[typed("int16", 2.0**-12)] * 4, hidden]
    return one_op(
        name.split()[0], inputs, hidden, "UnidirectionalSequenceLSTM", intermediates=inner, **options
    )


@_named("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN", kinds=("float32", "hybrid"))
def rnn(draw, name):
    (op, kind), (batch, steps, features, units) = name.split(), draw.shape(4, low=2)
    options = {"fused_activation_function": draw.choice(0, 1, 4), "asymmetric_quantize_inputs": draw.flag()}
    options |= {} if op == "RNN" else {"time_major": draw.flag()}
    lead = (batch,) if op == "RNN" else (steps, batch)[:: 1 if options["time_major"] else -1]
    weights = [_kernel(draw, kind, units, features), _kernel(draw, kind, units, units), draw.floats((units,))]
    inputs = [drawn(draw, "float32", (*lead, features)), *weights, _state(batch, units)]
    return one_op(op, inputs, typed("float32"), "RNN" if op == "RNN" else "SequenceRNN", **options)


@_named("SVDF", kinds=("float32", "hybrid", "int8"))
def svdf(draw, name):
    kind, (batch, features, units, memory), rank = name.split()[1], draw.shape(4, low=2), draw.integer(1, 2)
    filters, options = units * rank, {"rank": rank, "asymmetric_quantize_inputs": draw.flag()}
    x, first = (
        drawn(draw, kind.replace("hybrid", "float32"), (batch, features)),
        _kernel(draw, kind, filters, features),
    )
    if kind != "int8":
        inputs = [
            x,
            first,
            _kernel(draw, kind, filters, memory),
            draw.floats((units,)),
            _state(batch, filters * memory),
        ]
        return one_op(
            "SVDF", inputs, typed("float32"), "SVDF", fused_activation_function=draw.integer(0, 1), **options
        )
    taps = drawn(draw, "int16", (filters, memory), 1).constant()
    bias = Value(draw.ints((units,), -5000, 5000), taps.scale / 2048, kind="constant")
    state = Value(np.zeros((batch, filters * memory), "i2"), 1 / 2048, kind="state")
    out = like(drawn(draw, "int8", (), 4))
    return one_op("SVDF", [x, first, taps, bias, state], out, "SVDF", fused_activation_function=1, **options)


@_named("EMBEDDING_LOOKUP", kinds=("float32", "hybrid"))
def embedding(draw, name):
    table = _kernel(draw, name.split()[1], 7, draw.integer(1, 5))
    table = table._replace(scale=draw.floats((7,), 0.1, 1)) if table.scale and draw.flag() else table
    return one_op("EMBEDDING_LOOKUP", [Value(draw.ints((5,), 0, 6)), table], typed("float32"))


@cases("TFLite_Detection_PostProcess")
def detection(draw, op):
    kind, count, classes = draw.choice("float32", "uint8"), draw.integer(20, 60), draw.integer(1, 4)
    anchors, scores = (
        draw.floats((count, 4), 0.2, 0.6),
        draw.floats((1, count, classes + draw.integer(0, 1)), 0, 1),
    )
    inputs = [drawn(draw, kind, (1, count, 4), 3), Value(scores), anchors]
    if kind == "uint8":
        coded = [Value((each * 255).astype("u1"), 1 / 255) for each in (scores, anchors)]
        inputs[1:] = coded[0], coded[1].constant()
    options = {"max_detections": draw.integer(1, 5), "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": draw.choice(0.0, 0.3), "nms_iou_threshold": draw.choice(0.3, 0.6)}
    options |= {"use_regular_nms": draw.flag(), "detections_per_class": draw.integer(2, 9)}
    return one_op(
        op, inputs, [typed("float32")] * 4, y_scale=10.0, x_scale=9.0, h_scale=5.0, w_scale=4.0, **options
    )


@cases("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(draw, op):
    is_soft, inputs = op.endswith("5"), [Value(draw.floats((20, 4), 0, 1)), Value(draw.floats((20,), 0, 1))]
    inputs += [
        np.int32(draw.integer(1, 25)),
        *np.float32([draw.choice(0.2, 0.6), 0.3, draw.choice(0, 0.5)][: 2 + is_soft]),
    ]
    return one_op(op, inputs, [typed("int32"), *[typed("float32")] * is_soft, typed("int32")])
