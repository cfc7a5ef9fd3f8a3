"""Recurrent layers, attention, merges and masks."""

from scripts.differential.keras.build import IS_3, keras, layers, models


def _steps(draw, *shape):
    """Some of them are all zeros, but no first one."""
    x = draw.floats(shape)
    x[:, 1:][draw.rng.random((shape[0], shape[1] - 1)) < 0.3] = 0
    return x


def _masking(draw):
    return layers.Masking() if draw.flag(0.6) else lambda x: x


def _recurrent(draw, name, **fixed):
    options = {
        "use_bias": draw.flag(0.8),
        "activation": draw.choice("tanh", "relu"),
        "go_backwards": draw.flag(0.3),
    }
    options |= {"return_sequences": draw.flag(), "return_state": draw.flag(0.3)}
    options |= {} if name == "SimpleRNN" else {"recurrent_activation": draw.choice("sigmoid", "hard_sigmoid")}
    options |= {"reset_after": draw.flag()} if name == "GRU" else {}
    return getattr(layers, name)(3, **options | fixed)


@models(*(f"{wrapper}{name}" for name in ("LSTM", "GRU", "SimpleRNN") for wrapper in ("", "Bidirectional ")))
def recurrent(draw, name):
    *wrapper, kind = name.split()
    layer, masking = _recurrent(draw, kind), _masking(draw)
    layer = (
        layers.Bidirectional(layer, draw.choice("concat", "sum", "mul", "ave", None)) if wrapper else layer
    )
    states = [
        draw.floats((2, 3)) for _ in range((1 + (kind == "LSTM")) * (1 + len(wrapper)) * draw.flag(0.3))
    ]
    return (
        lambda x, *s: layer(masking(x), **({"initial_state": list(s)} if s else {})),
        _steps(draw, 2, 6, 4),
        *states,
    )


@models("RNN")
def cells(draw, name):
    stack = [
        draw.choice(layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)(3)
        for _ in range(draw.integer(1, 2))
    ]
    layer, masking = (
        layers.RNN(stack if stack[1:] else stack[0], return_sequences=draw.flag()),
        _masking(draw),
    )
    return lambda x: layer(masking(x)), _steps(draw, 2, 5, 4)


@models("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
def convolutional(draw, name):
    rank, options = int(name[-2]), {"padding": draw.choice("same", "valid"), "strides": draw.integer(1, 2)}
    options |= {
        "data_format": draw.choice("channels_last", "channels_first"),
        "kernel_size": draw.integer(1, 3),
    }
    return _recurrent(draw, name, **options), draw.floats((2, 3, *[4] * (rank + 1)))


@models("TimeDistributed")
def time_distributed(draw, name):
    inner = draw.choice(
        lambda: layers.Dense(3),
        lambda: layers.Conv1D(2, 2),
        lambda: layers.LSTM(2),
        layers.BatchNormalization,
        lambda: keras.Sequential(
            [keras.Input((4, 5)), layers.BatchNormalization(), layers.Flatten(), layers.Dense(2)]
        ),
    )
    return layers.TimeDistributed(inner()), draw.floats((2, 3, 4, 5))


@models("masks")
def masks(draw, name):
    """From two embeddings, through a merge and a layer that may drop the mask."""
    merge = draw.choice(
        layers.Add, layers.Average, layers.Concatenate, layers.Subtract if IS_3 else layers.Maximum
    )()
    between = draw.choice(
        layers.Dense(3), layers.Dropout(0.1), layers.Conv1D(2, 1), layers.LayerNormalization()
    )
    first, second = (layers.Embedding(4, 3, mask_zero=draw.flag(0.8)) for _ in range(2))
    last = draw.choice(layers.GlobalAveragePooling1D(), layers.GRU(2))
    ids = [draw.ints((3, 7), 0, 3) for _ in range(2)]
    ids[0][:, 0] = ids[1][:, 0] = 1
    return lambda a, b: last(between(merge([first(a), second(b)]))), *ids


@models("deep masks")
def deep_masks(draw, name):
    """How far a mask gets through blocks of the usual kinds."""

    def attention(x):
        y = draw.choice(layers.Dropout(0.1), layers.Dense(4), lambda x: x)(x)
        shortcut = draw.choice(layers.Dense(4), lambda x: x)(x)
        ends = [shortcut, layers.MultiHeadAttention(2, 3)(y, y)]
        return layers.Add()(ends[:: draw.choice(1, -1)])

    def parallel(x):
        return layers.Average()([layers.MultiHeadAttention(1, 2)(x, x) for _ in range(2)])

    def model(ids):
        x = layers.Embedding(4, 4, mask_zero=True)(ids)
        for _ in range(2):
            both_ways = layers.Bidirectional(layers.GRU(2, return_sequences=True))
            each_step = layers.TimeDistributed(layers.Dense(4))
            steps = layers.LSTM(4, return_sequences=True)
            x = draw.choice(attention, attention, parallel, both_ways, each_step, steps)(x)
        return draw.choice(layers.GlobalAveragePooling1D(), layers.GRU(2))(x)

    ids = draw.ints((3, 7), 0, 3)
    ids[:, 0] = 1
    return model, ids


@models("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate", "Dot")
def merge(draw, name):
    options, other = {}, draw.choice((2, 4, 4), (2, 4), (2, 1, 4))
    if name in ("Concatenate", "Dot"):
        options = (
            {"axes": draw.choice(1, -1, (1, 2)), "normalize": draw.flag()}
            if name == "Dot"
            else {"axis": draw.choice(1, -1)}
        )
        other = (2, 4, 4)
    return lambda *xs: getattr(layers, name)(**options)(list(xs)), draw.floats((2, 4, 4)), draw.floats(other)


@models("MultiHeadAttention", *["GroupQueryAttention"] * IS_3)
def multi_head(draw, name):
    options, masking = {"use_bias": draw.flag(0.7)}, _masking(draw)
    call = {"use_causal_mask": draw.flag(0.4), "return_attention_scores": draw.flag(0.4)}
    if name == "GroupQueryAttention":
        layer = layers.GroupQueryAttention(3, 4, 2, **options)
    elif draw.flag(0.3):
        layer = layers.MultiHeadAttention(2, 3, attention_axes=draw.choice(None, (1,), (2,)), **options)
        return lambda x: layer(x, x, return_attention_scores=True), draw.floats((2, 3, 4, 5))
    else:
        layer = layers.MultiHeadAttention(
            2, 3, draw.choice(None, 5), output_shape=draw.choice(None, (6,), (2, 2)), **options
        )
    arrays = draw.floats((2, 5, 4)), _steps(draw, 2, 6, 4), draw.floats((2, 6, 4))
    return lambda q, v, k: layer(q, masking(v), k, **call), *arrays


@models("Attention", "AdditiveAttention")
def attention(draw, name):
    options = {
        "use_scale": draw.flag(),
        **({"score_mode": draw.choice("dot", "concat")} if name == "Attention" else {}),
    }
    call, masking = (
        {"use_causal_mask": draw.flag(0.4), "return_attention_scores": draw.flag(0.4)},
        _masking(draw),
    )
    arrays = [_steps(draw, 2, 5, 4) for _ in range(draw.integer(2, 3))]
    return lambda *xs: getattr(layers, name)(**options)([masking(x) for x in xs], **call), *arrays
