"""Convolution and pooling, with their gradients.

TensorFlow's CPU kernels mostly lack channels-first layouts and dilated gradients, so the tests check those
against these.
"""

from scripts.tf_differential.cases import Call, cases


class _Geometry:
    """Images with channels last, and a window that fits them."""

    def __init__(self, draw, rank, *, dilate=False, explicit=False, equal_strides=False):
        self.size = draw.shape(rank, high=3)
        strides = (draw.integer(1, 3),) * rank if equal_strides else draw.shape(rank, high=3)
        self.dilations = draw.shape(rank, high=2) if dilate and draw.flag(0.4) else (1,) * rank
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]
        self.batch, self.lengths = draw.integer(1, 2), [span + draw.integer(0, 6 - rank) for span in spans]
        padding = draw.choice("SAME", "VALID", *(["EXPLICIT"] if explicit else []))
        if rank == 3 and padding == "SAME":  # With longer strides, the CPU's 3-D pooling pads by less than 0.
            strides = tuple(map(min, strides, self.size))
        self.options = {"strides": [1, *strides, 1], "padding": padding}
        pads = [(0, 0)] * rank
        if padding == "EXPLICIT":
            pads = [draw.shape(2, low=0, high=size - 1) for size in self.size]
            self.options["explicit_paddings"] = [0, 0, *(pad for pair in pads for pad in pair), 0, 0]
        self.counts = [
            (length + sum(pair) - (1 if padding == "SAME" else span)) // stride + 1
            for length, pair, span, stride in zip(self.lengths, pads, spans, strides, strict=True)
        ]

    def input_shape(self, channels):
        return (self.batch, *self.lengths, channels)

    def output_shape(self, channels):
        return (self.batch, *self.counts, channels)


def _convolution(draw, op, *, dilate=False, groups=1):
    """An input, a filter, a gradient of the output, and the attributes."""
    rank, depthwise = 3 if "3D" in op else 2, op.startswith("Depthwise")
    geometry = _Geometry(draw, rank, dilate=dilate, explicit=rank == 2, equal_strides=depthwise)
    dtype, (depth, outputs) = draw.choice("float32", "float32", "float64"), draw.shape(2, high=3)
    shapes = (
        geometry.input_shape(depth * groups),
        (*geometry.size, depth, outputs * groups),
        geometry.output_shape(outputs * (depth if depthwise else groups)),
    )
    options = {**geometry.options, "dilations": [1, *geometry.dilations, 1]}
    return *(draw.array(dtype, shape) for shape in shapes), options


@cases("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv")
def convolution(draw, op):
    groups = draw.integer(1, 3) if op == "Conv2D" else 1
    x, kernel, _, options = _convolution(draw, op, dilate=op in ("Conv2D", "Conv"), groups=groups)
    return Call(op, x, kernel, **options)


@cases("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
@cases("Conv3DBackpropInput", old=True)
def input_gradient(draw, op):
    x, kernel, gradient, options = _convolution(draw, op)
    sizes = x.shape[1:3] if op == "Conv2DBackpropInput" and draw.flag(0.2) else x.shape
    return Call(op, x if op == "Conv3DBackpropInput" else sizes, kernel, gradient, **options)


@cases("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
@cases("Conv3DBackpropFilter", old=True)
def filter_gradient(draw, op):
    x, kernel, gradient, options = _convolution(draw, op)
    return Call(op, x, kernel if op == "Conv3DBackpropFilter" else kernel.shape, gradient, **options)


@cases("FusedPadConv2D", "FusedResizeAndPadConv2D")
def fused_convolution(draw, op):
    x, kernel = draw.floats((1, *draw.shape(2, 3, 5), 2)), draw.floats((*draw.shape(2, high=3), 2, 2))
    paddings = draw.ints((4, 2), 0, 2)
    paddings[[0, 3]] = 0
    options = {
        "mode": draw.choice("REFLECT", "SYMMETRIC"),
        "strides": [1, *draw.shape(2, high=2), 1],
        "padding": draw.choice("SAME", "VALID"),
    }
    if op == "FusedPadConv2D":
        return Call(op, x, paddings, kernel, **options)
    return Call(op, x, draw.shape(2, 3, 7), paddings, kernel, resize_align_corners=draw.flag(), **options)


@cases("ExtractImagePatches", "ExtractVolumePatches", "Dilation2D")
def patches(draw, op):
    flat = op != "ExtractVolumePatches"
    geometry, channels = _Geometry(draw, 2 if flat else 3, dilate=flat), draw.integer(1, 2)
    x = draw.array(draw.choice("float32", "int32"), geometry.input_shape(channels))
    options = geometry.options | ({"rates": [1, *geometry.dilations, 1]} if flat else {})
    if op == "Dilation2D":
        return Call(op, x, draw.array(x.dtype, (*geometry.size, channels)), **options)
    return Call(op, x, ksizes=[1, *geometry.size, 1], **options)


def _pooling(draw, op, **kinds):
    """An input with ties, a gradient of the output, and the attributes."""
    geometry, channels = _Geometry(draw, 3 if "3D" in op else 2, **kinds), draw.integer(1, 3)
    x = draw.ints(geometry.input_shape(channels), -4, 2, "float32")
    return (
        x,
        draw.floats(geometry.output_shape(channels)),
        {"ksize": [1, *geometry.size, 1], **geometry.options},
    )


@cases("MaxPool", "MaxPool3D")
def max_pool(draw, op):
    x, gradient, options = _pooling(draw, op, explicit=op == "MaxPool")
    y = Call(op, x, **options)
    second = (
        []
        if "explicit_paddings" in options
        else [Call(f"{op}GradGrad", x, y, draw.floats(x.shape), **options)]
    )
    return y, Call(f"{op}Grad", x, y, gradient, **options), *second


@cases("MaxPool")
def max_pool_over_channels(draw, op):
    window = [1, 1, 1, draw.integer(2, 3)]
    return Call(op, draw.floats((*draw.shape(3), 6)), ksize=window, strides=window, padding="VALID")


@cases("MaxPoolV2")
def max_pool_v2(draw, op):
    x, gradient, options = _pooling(draw, op)
    window = tuple(options.pop("ksize")), tuple(options.pop("strides"))
    y = Call(op, x, *window, **options)
    second = Call("MaxPoolGradGradV2", x, y, draw.floats(x.shape), *window, **options)
    return y, Call("MaxPoolGradV2", x, y, gradient, *window, **options), second


@cases("MaxPoolWithArgmax")
def max_pool_with_argmax(draw, op):
    x, gradient, options = _pooling(draw, op)
    y = Call(op, x, include_batch_in_index=(with_batch := draw.flag()), **options)
    return y, Call("MaxPoolGradWithArgmax", x, gradient, y[1], include_batch_in_index=with_batch, **options)


@cases("AvgPool", "AvgPool3D")
def average_pool(draw, op):
    x, gradient, options = _pooling(draw, op)
    return Call(op, x, **options), Call(f"{op}Grad", x.shape, gradient, **options)
