"""Attention, and the other ops of optimized transformers."""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.ops.onnx.oracle import assert_node_agrees, run_node
from tests.support import needs_recent_onnx


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.normal(0, 0.7, shape).astype(np.float32)


@pytest.fixture
def agrees(device):
    return lambda op, *inputs, **options: assert_node_agrees(
        op, *inputs, domain="com.microsoft", device=device, **options
    )


def test_gelus(draw, agrees):
    x, bias = draw(2, 3, 8) * 4, draw(8)
    agrees("Gelu", x)
    agrees("BiasGelu", x, bias)
    agrees("FastGelu", x)
    agrees("FastGelu", x, bias)
    agrees("QuickGelu", x)
    agrees("QuickGelu", x, alpha=1.0)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags, draw, agrees):
    options = {
        name: flags >> at & 1 for at, name in enumerate(("transA", "transB", "transBatchA", "transBatchB"))
    }
    agrees("FusedMatMul", draw(3, 3, 3, 3), draw(3, 3, 3, 3), alpha=0.5, **options)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [0.0, 0.6]),
        ("HardSigmoid", [0.2, 0.4]),
    ],
)
def test_fused_conv(name, params, draw, agrees):
    inputs = draw(2, 3, 5, 5), draw(4, 3, 3, 3), draw(4), draw(2, 4, 5, 5)
    agrees("FusedConv", *inputs, pads=[1, 1, 1, 1], activation=name, activation_params=params)


def test_fused_gemm(draw, agrees):
    agrees(
        "FusedGemm", draw(2, 3), draw(4, 3), draw(4), transB=1, activation="LeakyRelu", activation_alpha=0.3
    )


@pytest.mark.parametrize("skip_shape", [(2, 3, 8), (3, 8)])
def test_skip_layer_norms(skip_shape, draw, agrees, device):
    x, skip, scale = draw(2, 3, 8), draw(*skip_shape), draw(8)
    agrees("SkipLayerNormalization", x, skip, scale)
    agrees("SkipLayerNormalization", x, skip, scale, draw(8), draw(8), epsilon=0.1, outputs=4)
    agrees("SkipSimplifiedLayerNormalization", x, skip, scale, draw(8), epsilon=0.1, outputs=4)
    assert_node_agrees("SimplifiedLayerNormalization", x, scale, epsilon=0.1, outputs=2, device=device)


def test_embed_layer_norm(rng, draw, agrees):
    ids, segments, places = (rng.integers(0, high, (2, 4)).astype(np.int32) for high in (9, 2, 6))
    words, positions, scale, shift = draw(9, 8), draw(6, 8), draw(8), draw(8)
    mask = np.int32([[1, 1, 1, 0], [1, 0, 0, 0]])
    agrees("EmbedLayerNormalization", ids, None, words, positions, None, scale, shift, outputs=2)
    agrees(
        "EmbedLayerNormalization",
        ids,
        segments,
        words,
        positions,
        draw(2, 8),
        scale,
        shift,
        mask,
        places,
        outputs=3,
    )


def masks(keys):
    padding = (np.arange(keys) < [[keys], [2]]).astype(np.int32)
    return [None, np.int32([keys, 2]), padding, np.repeat(padding[:, None], 3, 1)]


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", range(4))
def test_packed_attention(mask, unidirectional, draw, agrees):
    x, options = draw(2, 3, 6), {"num_heads": 2, "unidirectional": unidirectional}
    agrees(
        "Attention", x, draw(6, 24), draw(24), masks(3)[mask], None, draw(1, 2, 3, 3), scale=0.4, **options
    )
    agrees("Attention", x, draw(6, 24), draw(24), masks(5)[mask], draw(2, 2, 2, 2, 4), outputs=2, **options)
    agrees(
        "Attention",
        x,
        draw(6, 20),
        draw(20),
        masks(3)[mask],
        qkv_hidden_sizes=[8, 8, 4],
        mask_filter_value=-2.0,
        **options,
    )


def test_attention_mask_with_ends_and_starts(draw, agrees):
    agrees("Attention", draw(2, 4, 6), draw(6, 24), draw(24), np.int32([4, 3, 2, 1]), num_heads=2)


def test_quantized_attention(rng, draw, agrees):
    x, weights = (
        rng.integers(0, 256, (2, 3, 6)).astype(np.uint8),
        rng.integers(-60, 60, (6, 24)).astype(np.int8),
    )
    rest = np.float32(0.01), np.float32(0.02), masks(3)[2], np.uint8(128), np.int8(1)
    agrees("QAttention", x, weights, draw(24), *rest, num_heads=2)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", range(4))
def test_multi_head_attention(mask, unidirectional, draw, agrees):
    q, options = draw(2, 3, 8), {"num_heads": 2}
    agrees(
        "MultiHeadAttention",
        q,
        draw(2, 5, 8),
        draw(2, 5, 6),
        draw(22),
        masks(5)[mask],
        draw(2, 1, 3, 5),
        **options,
    )
    agrees("MultiHeadAttention", q, draw(2, 2, 5, 4), draw(2, 2, 5, 4), draw(24), masks(5)[mask], **options)
    past = draw(2, 2, 2, 4), draw(2, 2, 2, 4)
    options["unidirectional"] = unidirectional
    agrees(
        "MultiHeadAttention",
        q,
        draw(2, 3, 8),
        draw(2, 3, 8),
        None,
        masks(5)[mask],
        None,
        *past,
        outputs=3,
        **options,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 2},
        {"softcap": 0.5, "scale": 0.9},
        {"smooth_softmax": 1},
    ],
)
@pytest.mark.parametrize(
    ("count", "cached", "lengths"),
    [(4, 0, [4, 4]), (4, 0, [4, 2]), (4, 8, [4, 4]), (1, 5, [6, 3]), (1, 8, [6, 3]), (3, 4, [7])],
)
def test_group_query_attention(count, cached, lengths, options, draw, agrees):
    batch = len(lengths)
    q, k, v = (draw(batch, count, heads * 16) for heads in (4, 2, 2))
    past = [draw(batch, 2, cached, 16) if cached else None for _ in "kv"]
    tables = [draw(8, 8) if options.get("do_rotary") else None for _ in "cs"]
    rest = *past, np.int32(lengths) - 1, np.int32(max(lengths)), *tables
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **options}
    agrees("GroupQueryAttention", q, k, v, *rest, **options)
    agrees("GroupQueryAttention", np.concatenate([q, k, v], 2), None, None, *rest, **options)


@pytest.mark.parametrize(("count", "cached"), [(3, 0), (1, 2)])
def test_group_query_attention_with_positions_bias_and_sinks(count, cached, draw, agrees):
    inputs = (
        draw(2, count, 64),
        draw(2, count, 32),
        draw(2, count, 32),
        draw(2, 2, cached, 16),
        draw(2, 2, cached, 16),
    )
    positions = np.array([[2, 3, 4], [1, 2, 3]])[:, :count]
    rest = np.int32([2, 2]), np.int32(3), draw(8, 8), draw(8, 8), positions, draw(2, 1, count, 3), draw(4)
    agrees("GroupQueryAttention", *inputs, *rest, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved, draw, agrees):
    positions, tables = np.array([[0, 4, 2], [5, 1, 1]]), (draw(6, 4), draw(6, 4))
    agrees("RotaryEmbedding", draw(2, 3, 16), positions, *tables, interleaved=interleaved)
    agrees("RotaryEmbedding", draw(2, 2, 3, 8), np.array([2]), *tables, interleaved=interleaved)
    agrees(
        "RotaryEmbedding",
        draw(2, 3, 24),
        positions,
        *tables,
        interleaved=interleaved,
        num_heads=2,
        rotary_embedding_dim=8,
    )


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"softcap": 0.5, "scale": 0.3}])
def test_standard_attention(options, opset, draw, device):
    needs_recent_onnx("has an outdated definition")
    inputs = (
        draw(2, 4, 3, 8),
        draw(2, 2, 3, 8),
        draw(2, 2, 3, 6),
        draw(3, 5),
        draw(2, 2, 2, 8),
        draw(2, 2, 2, 6),
    )
    assert_node_agrees("Attention", *inputs, opset=opset, outputs=3, device=device, **options)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [("dropout", "'dropout' is not supported"), ("left_window_size", "does not exist at opset 23")],
)
def test_expanded_op_refuses_attributes_that_its_definition_would_not_read(attribute, message, draw):
    needs_recent_onnx("has an outdated definition")
    with pytest.raises(CkptscopeError, match=message):
        run_node("Attention", *[draw(1, 1, 2, 2)] * 3, opset=23, **{attribute: 1})


def test_causal_cross_attention_is_refused(draw):
    """onnxruntime lets the last query see keys that come after it."""
    inputs = draw(1, 2, 4), draw(1, 3, 4), draw(1, 3, 4)
    with pytest.raises(CkptscopeError, match="more new keys than queries"):
        run_node("MultiHeadAttention", *inputs, domain="com.microsoft", num_heads=1, unidirectional=1)


@pytest.mark.parametrize(
    ("name", "old"), [("__version__", "1.21.0"), ("defs.onnx_opset_version", lambda: 23)]
)
def test_an_outdated_definition_is_not_run(monkeypatch, name, old):
    monkeypatch.setattr(f"ckptscope.readers.onnx.standard.{name}", old)
    with pytest.raises(CkptscopeError, match="needs a newer onnx"):
        assert_node_agrees("Attention", *[np.ones((1, 1, 2, 2), np.float32)] * 3, opset=24)
