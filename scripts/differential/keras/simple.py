"""Layers of one input."""

from scripts.differential.keras.build import IS_3, keras, layers, models

_ACTIVATIONS = (
    "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus softsign swish tanh"
)
_IN_3 = "celu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 soft_shrink squareplus"
_ACTIVATIONS = f"{_ACTIVATIONS} {f'{_IN_3} tanh_shrink' * IS_3}".split()


def _ranked(*names):
    return models(*(name.format(rank) for name in names for rank in (1, 2, 3)))


def _rank(name):
    return int(next(filter(str.isdigit, name)))


def _format(draw):
    return {"data_format": draw.choice("channels_last", "channels_last", "channels_first")}


def _input(draw, rank, options, channels=4):
    space = draw.shape(rank, 5, 8)
    return draw.floats(
        (2, channels, *space) if options.get("data_format") == "channels_first" else (2, *space, channels)
    )


@_ranked("Conv{}D", "Conv{}DTranspose")
@models(*(f"{kind}Conv{rank}D" for kind in ("Depthwise", "Separable") for rank in (1, 2)))
@models(*(f"LocallyConnected{rank}D" for rank in (1, 2) if not IS_3))
def convolution(draw, name):
    rank, is_plain = _rank(name), name.endswith("D") and name.startswith("Conv")
    options = {"kernel_size": draw.shape(rank, high=3), "use_bias": draw.flag(0.7), **_format(draw)}
    options |= {
        "activation": draw.choice(None, "relu", "tanh"),
        **({} if "Depth" in name else {"filters": 4}),
    }
    if "Locally" in name:
        return getattr(layers, name)(strides=draw.integer(1, 2), **options), _input(draw, rank, options)
    strides = draw.shape(rank, high=3) if name.startswith("Conv") else draw.integer(1, 2)
    if rank == 3:  # Where a stride passes the window, TensorFlow's kernel crops to make it the same.
        strides = tuple(map(min, strides, options["kernel_size"]))
    options |= draw.choice(
        {"strides": strides}, {"strides": strides}, {"dilation_rate": draw.shape(rank, high=2)}
    )
    options["padding"] = draw.choice("valid", "same", *["causal"] * (name == "Conv1D"))
    options |= (
        {"groups": draw.choice(1, 1, 2)}
        if is_plain
        else {}
        if "Trans" in name
        else {"depth_multiplier": draw.integer(1, 2)}
    )
    if "Trans" in name and min(options.get("strides", [1])) > 1 and draw.flag():
        options["output_padding"] = draw.integer(0, 1)
    return getattr(layers, name)(**options), _input(draw, rank, options)


@_ranked("MaxPooling{}D", "AveragePooling{}D", "GlobalMaxPooling{}D", "GlobalAveragePooling{}D")
def pooling(draw, name):
    rank, options = _rank(name), _format(draw)
    if "Global" in name:
        options["keepdims"] = draw.flag()
    else:
        options |= {"pool_size": draw.shape(rank, high=3), "padding": draw.choice("valid", "same")}
        options["strides"] = draw.choice(None, draw.shape(rank, high=3))
        if rank == 3:  # Where a stride passes the window, TensorFlow's kernel crops to make it the same.
            options["strides"] = draw.choice(None, 1)
    return getattr(layers, name)(**options), _input(draw, rank, options)


@_ranked("ZeroPadding{}D", "Cropping{}D", "UpSampling{}D")
def resizing(draw, name):
    rank = _rank(name)
    options, pairs = _format(draw) if rank > 1 else {}, [draw.shape(2, 0, 2) for _ in range(rank)]
    amount = draw.choice(1, pairs, draw.shape(rank, 0, 2)) if rank > 1 else draw.choice(1, pairs[0])
    if "Up" in name:
        amount = draw.shape(rank, high=3) if rank > 1 else 2
        options |= {"interpolation": draw.choice("nearest", "bilinear", "bicubic")} if rank == 2 else {}
    return getattr(layers, name)(amount, **options), _input(draw, rank, options, 2)


def _affine(draw):
    return {"center": draw.flag(0.7), "scale": draw.flag(0.7), "epsilon": draw.choice(1e-3, 0.1)}


OPTIONS = {
    "Dense": lambda d: {"units": 3, "use_bias": d.flag(), "activation": d.choice(*_ACTIVATIONS)},
    "EinsumDense": lambda d: {
        "equation": "abcd,cde->abe",
        "output_shape": (4, 3),
        "bias_axes": d.choice(None, "e", "be"),
    },
    "BatchNormalization": lambda d: {"axis": d.choice(1, -1), **_affine(d)},
    "LayerNormalization": lambda d: (
        {"axis": d.choice(1, -1, [1, 3], [2, 3]), **_affine(d)}
        | ({"rms_scaling": d.flag(0.3)} if IS_3 else {})
    ),
    "GroupNormalization": lambda d: {"groups": d.choice(1, 2, -1), "axis": d.choice(-1, 1), **_affine(d)},
    "UnitNormalization": lambda d: {"axis": d.choice(-1, 1, [1, 2])},
    "Normalization": lambda d: {
        "invert": d.flag(),
        **d.choice({"mean": [1, 2] * 3, "variance": [3, 4] * 3}, {"axis": None, "mean": 1, "variance": 2}),
    },
    "Rescaling": lambda d: {"scale": d.choice(0.5, [1.0, 2.0] * 3), "offset": -1.0},
    "Resizing": lambda d: (
        dict(zip(("height", "width"), d.shape(2, high=9), strict=True))
        | {"interpolation": d.choice("nearest", "bilinear", "bicubic"), "crop_to_aspect_ratio": d.flag(0.3)}
    ),
    "CenterCrop": lambda d: dict(zip(("height", "width"), d.shape(2, 2, 6), strict=True)),
    "ReLU": lambda d: {
        "max_value": d.choice(None, 1.0),
        "negative_slope": d.choice(0, 0.2),
        "threshold": d.choice(0, 0.4),
    },
    "LeakyReLU": lambda d: {},
    "PReLU": lambda d: {"shared_axes": d.choice(None, [1], [1, 2])},
    "ELU": lambda d: {"alpha": 0.7},
    "Softmax": lambda d: {"axis": d.choice(-1, 1, [1, 2])},
    "Flatten": _format,
    "Reshape": lambda d: {"target_shape": d.choice((-1, 6), (120,))},
    "Permute": lambda d: {"dims": tuple((d.rng.permutation(3) + 1).tolist())},
    "Dropout": lambda d: {"rate": 0.5},
    "SpatialDropout2D": lambda d: {"rate": 0.5},
    "GaussianNoise": lambda d: {"stddev": 0.5},
    "RandomFlip": lambda d: {},
    "RandomRotation": lambda d: {"factor": 0.3},
    "RandomZoom": lambda d: {"height_factor": 0.3},
    **({"RMSNormalization": lambda d: {}} if IS_3 else {"ThresholdedReLU": lambda d: {"theta": 0.5}}),
}


@models(*OPTIONS)
def plain(draw, name):
    return getattr(layers, name)(**OPTIONS[name](draw)), draw.floats((2, 4, 5, 6))


@models("Activation")
def activations(draw, name):
    return lambda x: [layers.Activation(each)(x) for each in _ACTIVATIONS], draw.floats((2, 30), -5, 5)


@models("layer as activation")
def layer_as_activation(draw, name):
    return layers.Dense(3, activation=layers.LeakyReLU(0.1)), draw.floats((2, 4))


@models("mixed precision")
def mixed(draw, name):
    def apply(x):
        return layers.Dense(2, dtype="mixed_float16")(layers.Dense(3, dtype="mixed_float16")(x))

    return apply, draw.floats((2, 4))


@models("nested models")
def nested(draw, name):
    """Frozen layers change the order in which an `.h5` file lists the weights."""
    inner = keras.Sequential(
        [keras.Input((4,)), layers.Dense(4), layers.BatchNormalization(), layers.Dense(4)]
    )
    middle = keras.Sequential([layers.BatchNormalization(), inner, layers.Dense(4)])
    x = keras.Input((4,))
    outer = keras.Model(x, layers.Dense(4)(middle(x)))
    for each in (inner.layers[0], inner, middle, outer):
        each.trainable = draw.flag(0.7)
    return lambda x: layers.Add()([outer(outer(x)), x]), draw.floats((2, 4))


@models("Sequential")
def sequential(draw, name):
    x, stack = draw.floats((2, 4)), [layers.Dense(3), layers.RepeatVector(2), layers.Flatten()]
    model = keras.Sequential(
        draw.choice([layers.Dense(2, input_shape=(4,)), *stack], [keras.Input((4,)), *stack])
    )
    return model, x
