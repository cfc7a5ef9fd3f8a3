import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, assert_same, run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}


def layer(op, rng, ways=1, steps=5, batch=3, width=4, size=6):
    """X, W, R, B, the lengths and the initial states."""
    rows = GATES[op] * size
    shapes = [(steps, batch, width), (ways, rows, width), (ways, rows, size), (ways, 2 * rows)]
    shapes += [(ways, batch, size)] * (2 if op == "LSTM" else 1)
    inputs = [rng.normal(0, 0.6, shape).astype(np.float32) for shape in shapes]
    return [*inputs[:4], rng.integers(0, steps + 1, batch).astype(np.int32), *inputs[4:]]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("op", GATES)
def test_random_layers_agree_with_onnxruntime(op, seed, device):
    rng = np.random.default_rng(seed)
    direction = ("forward", "reverse", "bidirectional")[seed % 3]
    ways = 1 + (direction == "bidirectional")
    inputs = layer(op, rng, ways)
    options = {"direction": direction, "hidden_size": 6, "clip": 0.7 if rng.random() < 0.4 else None}
    if op == "GRU":
        options["linear_before_reset"] = seed % 2
    if op == "LSTM":
        options["input_forget"] = int(rng.random() < 0.3)
        inputs.append(rng.normal(0, 1, (ways, 18)).astype(np.float32))
    if rng.random() < 0.5:
        names = ["Tanh", "Sigmoid", "Relu", "Softsign"]
        options["activations"] = rng.choice(names, ways * ACTIVATIONS[op]).tolist()
    inputs[3:] = [value if rng.random() < 0.7 else None for value in inputs[3:]]
    outputs = 3 if op == "LSTM" else 2
    assert_node_agrees(op, *inputs, outputs=outputs, opset=(7, 14)[seed % 2], device=device, **options)


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        (["HardSigmoid", "Tanh", "LeakyRelu"], [0.3, 0.1], [0.4]),
        (["Sigmoid", "ScaledTanh", "Affine"], [1.5, 0.7], [0.6, 0.1]),
        (["HardSigmoid", "Elu", "Softplus"], None, None),
        (["Sigmoid", "ThresholdedRelu", "Tanh"], [0.2], None),
    ],
)
def test_activations_take_their_parameters_in_turn(names, alphas, betas, device):
    inputs = layer("LSTM", np.random.default_rng(0))[:4]
    options = {"activations": names, "activation_alpha": alphas, "activation_beta": betas}
    assert_node_agrees("LSTM", *inputs, outputs=3, hidden_size=6, device=device, **options)


def test_batch_first_layout_is_the_same_layer_transposed(device):
    x, w, r, b, lengths, h = layer("GRU", np.random.default_rng(1), ways=2)
    options = {"outputs": 2, "direction": "bidirectional", "device": device}
    y, last = run_node("GRU", x, w, r, b, lengths, h, **options)
    swapped = run_node("GRU", x.swapaxes(0, 1), w, r, b, lengths, h.swapaxes(0, 1), layout=1, **options)
    assert_same(swapped, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm_agrees_with_onnxruntime(per_channel, device):
    rng = np.random.default_rng(2)
    x, _, _, b, _, h, c = layer("LSTM", rng, ways=2)
    w, r = (rng.integers(-60, 60, (2, rows, 24)).astype(np.int8) for rows in (4, 6))
    shape = (2, 24) if per_channel else (2,)
    scale, zero = rng.uniform(0.005, 0.01, shape).astype(np.float32), np.zeros(shape, np.int8)
    inputs = x, w, r, b, None, h, c, None, scale, zero, scale, zero
    options = {"direction": "bidirectional", "hidden_size": 6, "domain": "com.microsoft"}
    assert_node_agrees("DynamicQuantizeLSTM", *inputs, outputs=3, device=device, **options)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (3, np.zeros((1, 2), np.float32), "B must have the shape"),
        (4, np.array([1, 2, 9], np.int32), "sequence_lens must be from 0 to 5"),
        (5, np.zeros((1, 1, 6), np.float32), "an initial state must have the shape"),
    ],
)
def test_inputs_that_would_broadcast_are_refused(position, value, message):
    inputs = layer("RNN", np.random.default_rng(0))
    inputs[position] = value
    with pytest.raises(CkptscopeError, match=message):
        run_node("RNN", *inputs)


def test_unknown_attribute_is_refused():
    with pytest.raises(CkptscopeError, match="the attribute 'dropout' is not supported"):
        run_node("LSTM", *layer("LSTM", np.random.default_rng(0)), dropout=0.5)
