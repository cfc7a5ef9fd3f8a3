import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import (
    assert_model_agrees,
    assert_node_agrees,
    assert_same,
    node_model,
    run_node,
)
from tests.support import needs_recent_onnx

MS = "com.microsoft"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def codes(rng, shape=(), dtype=np.uint8):
    """Signed codes are kept to 7 bits: on some CPUs, onnxruntime's products of more saturate."""
    return np.asarray(rng.integers(*((-64, 64) if dtype == np.int8 else (0, 256)), shape)).astype(dtype)


def scales(rng, shape=()):
    return np.asarray(rng.uniform(0.01, 0.05, shape), np.float32)


def floats(rng, *shape):
    return rng.normal(0, 2, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((1,), {}), ((5,), {}), ((3,), {"axis": -3}), ((3, 5, 3), {"axis": 2, "block_size": 3})],
)
def test_quantize_and_dequantize(shape, options, dtype, rng, device):
    parameters = scales(rng, shape), codes(rng, shape, dtype)
    assert_node_agrees("QuantizeLinear", floats(rng, 3, 5, 7), *parameters, device=device, **options)
    assert_node_agrees(
        "DequantizeLinear", codes(rng, (3, 5, 7), dtype), *parameters, device=device, **options
    )


def test_quantize_rounds_ties_to_even_and_saturates(device):
    x = np.float32([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, 1e30])
    assert run_node("QuantizeLinear", x, np.float32(1), np.uint8(1), device=device)[0].tolist() == [
        1,
        3,
        3,
        1,
        255,
        0,
        255,
    ]


def test_scales_that_only_broadcast_are_refused(rng):
    with pytest.raises(CkptscopeError, match=r"must have the shape \[5\], not \[7\]"):
        run_node("DequantizeLinear", codes(rng, (3, 5, 7)), scales(rng, 7))


@pytest.mark.parametrize("x", [[0, 0], [1, 7, 3], [-4, -1], [-0.3, 0.9, 11], 2.5])
def test_dynamic_quantize(x, device):
    assert_node_agrees("DynamicQuantizeLinear", np.float32(x), outputs=3, device=device)


def test_integer_products_are_exact_past_the_precision_of_floats(rng, device):
    a, b = (rng.integers(250, 256, shape).astype(np.uint8) for shape in ((2, 3, 3001), (3001, 4)))
    a_zero, b_zero = np.uint8([0, 1, 2]), np.uint8([3, 0, 1, 2])
    exact = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert_same(run_node("MatMulInteger", a, b, a_zero, b_zero, device=device), [exact])
    images, kernels = a.reshape(6, 3001, 1), b.T.reshape(4, 3001, 1)
    exact = a.reshape(6, -1).astype(np.int32) @ b.astype(np.int32)
    assert_same(run_node("ConvInteger", images, kernels, device=device), [exact[..., None]])


@pytest.mark.parametrize("columns", [(), (6,)])
def test_quantized_products(columns, rng, device):
    a, b = codes(rng, (2, 3, 40)), codes(rng, (40, 6), np.int8)
    a_scale, a_zero, b_scale, b_zero = (
        scales(rng),
        codes(rng),
        scales(rng, columns),
        codes(rng, columns, np.int8) // 8,
    )
    y, bias = (np.float32(0.3), np.uint8(120)), floats(rng, 6)
    assert_node_agrees("MatMulInteger", a, b, a_zero, b_zero, device=device)
    assert_node_agrees("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *y, device=device)
    options = {"domain": MS, "device": device}
    assert_node_agrees("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias, **options)
    assert_node_agrees("DynamicQuantizeMatMul", floats(rng, 2, 3, 40), b, b_scale, b_zero, bias, **options)
    gemm = a[0], a_scale, a_zero, b.T.copy(), b_scale, b_zero, (bias * 900).astype(np.int32)
    assert_node_agrees("QGemm", *gemm, transB=1, alpha=0.5, **options)
    assert_node_agrees("QGemm", *gemm, *y, transB=1, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pads": [1, 2, 0, 1], "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "group": 2},
        {"dilations": [2, 2]},
    ],
)
def test_quantized_convolutions(options, rng, device):
    x, shape = codes(rng, (2, 4, 7, 8)), (6, 4 // options.get("group", 1), 3, 2)
    assert_node_agrees("ConvInteger", x, codes(rng, shape), codes(rng), codes(rng), device=device, **options)
    weights = codes(rng, shape, np.int8), scales(rng, 6), np.zeros(6, np.int8)
    rest = np.float32(0.3), np.uint8(99), rng.integers(-999, 999, 6).astype(np.int32)
    assert_node_agrees("QLinearConv", x, scales(rng), codes(rng), *weights, *rest, device=device, **options)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "depth"), [(4, 64), (4, 40), (8, 48), (2, 64)])
def test_matmul_n_bits(bits, depth, zeros, rng, device):
    if zeros == "float" and bits != 4:
        zeros = None  # onnxruntime has these for 4 bits only.
    blocks = -(-depth // 16)
    points = {"packed": codes(rng, (5, -(-blocks * bits // 8))), "float": floats(rng, 5, blocks), None: None}[
        zeros
    ]
    inputs = floats(rng, 2, 3, depth), codes(rng, (5, blocks, 2 * bits)), scales(rng, (5, blocks)), points
    options = {"K": depth, "N": 5, "bits": bits, "block_size": 16, "domain": MS, "constant": (1, 2, 3)}
    assert_node_agrees("MatMulNBits", *inputs, None, floats(rng, 5), device=device, atol=1e-4, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        ("QLinearAdd", 2, {}),
        ("QLinearMul", 2, {}),
        ("QLinearSigmoid", 1, {}),
        ("QLinearLeakyRelu", 1, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 1, {}),
        ("QLinearAveragePool", 1, {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
        ("QLinearConcat", 3, {"axis": 1}),
    ],
)
def test_ops_from_codes_to_codes(op, operands, options, dtype, rng, device):
    inputs = [
        v
        for _ in range(operands)
        for v in (codes(rng, (2, 3, 4, 5), dtype), scales(rng), codes(rng, (), dtype))
    ]
    result = [scales(rng), codes(rng, (), dtype)]
    inputs = result + inputs if op == "QLinearConcat" else inputs + result
    assert_node_agrees(op, *inputs, domain=MS, device=device, **options)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax(opset, rng, device):
    inputs = codes(rng, (2, 3, 4)), scales(rng), codes(rng), np.float32(1 / 256), np.uint8(0)
    model, feeds = node_model("QLinearSoftmax", *inputs, domain=MS, axis=1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_model_agrees(model, feeds, device=device)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_a_quantized_table(bits, has_zeros, rng, device):
    zeros = codes(rng, (5, -(-3 * bits // 8))) if has_zeros else None
    inputs = codes(rng, (5, 6 * bits)), np.array([[4, 0], [-1, 2]]), scales(rng, (5, 3)), zeros
    assert_node_agrees("GatherBlockQuantized", *inputs, bits=bits, block_size=16, domain=MS, device=device)


def test_gather_from_a_table_of_int4(rng, device):
    needs_recent_onnx("writes no arrays of the narrow types")
    table, factors = (
        rng.integers(-8, 8, (5, 32)).astype(ml_dtypes.int4),
        scales(rng, (5, 2)).astype(np.float16),
    )
    options = {"block_size": 16, "domain": MS, "constant": (0, 2), "device": device}
    assert_node_agrees("GatherBlockQuantized", table, np.array([3, 1]), factors, rtol=1e-3, **options)


def test_quantized_embed_layer_norm(rng, device):
    ids = [rng.integers(0, high, (2, 3)).astype(np.int32) for high in (9, 2)]
    tables = [codes(rng, shape) for shape in ((9, 8), (4, 8), (2, 8), 8, 8)]
    rest = np.int32([[1, 1, 1], [1, 0, 0]]), *(scales(rng) for _ in tables), *(codes(rng) for _ in tables)
    assert_node_agrees("QEmbedLayerNormalization", *ids, *tables, *rest, outputs=2, domain=MS, device=device)
