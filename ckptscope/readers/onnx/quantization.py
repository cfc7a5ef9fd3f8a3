"""Which initializers are quantized weights. Only the ops that read them say so, and which scale is whose."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ckptscope.model import Family, Graph, Kind, QuantizedWeight, Tensor
from ckptscope.model.nesting import Address, Scope
from ckptscope.model.walk import Use, origin, uses
from ckptscope.readers.common.undecodable import refused, unknown_scheme
from ckptscope.readers.onnx import decoding
from ckptscope.readers.onnx.recipes import Recipe, UnknownSchemeError, integer, operand, optional, recipe_of

_MOVING = (Family.IDENTITY, Family.TRANSPOSE, Family.RESHAPE, Family.LOOKUP, Family.SLICE, Family.REPEAT)
_Rule = Callable[[Tensor, Use], Recipe | None]
"""From codes and a node that reads them to their real values; None if that node takes them as integers."""


def quantized_weights(graph: Graph, path: str) -> dict[str, QuantizedWeight]:
    top, candidates = Scope(graph), filter(_may_be_codes, graph.initializers.values())
    found = {codes.name: weight for codes in candidates if (weight := _weight(codes, top, path))}
    companions = {name for weight in found.values() for name in weight.stored[1:]}
    return {name: weight for name, weight in found.items() if name not in companions}


def _may_be_codes(tensor: Tensor) -> bool:
    kind, bits = tensor.dtype.kind, tensor.dtype.bits
    return bits <= 32 if kind in (Kind.INT, Kind.UINT) else kind is Kind.FLOAT and bits <= 8


def _weight(codes: Tensor, top: Scope, path: str) -> QuantizedWeight | None:
    """By the first node that tells. Those between may only move the codes about."""
    unknown = None
    for use in uses(Address(top, codes.name), lambda use: not use.position and use.facts.family in _MOVING):
        try:
            if recipe := _RULES.get((use.node.qualified_op, use.position), _other_op)(codes, use):
                return recipe.weight(top.graph)
        except UnknownSchemeError as error:
            where = f"{path}, tensor {codes.name!r}, node {use.node.name!r}"
            unknown = unknown or refused([codes], use.node.op, unknown_scheme(use.node.op, str(error), where))
    return unknown


def _other_op(codes: Tensor, use: Use) -> None:
    is_packed = codes.ndim > 1 or use.operand == "kernel"
    if use.node.domain and codes.dtype.bits <= 8 and codes.size > 1 and is_packed:
        raise UnknownSchemeError("what the op makes of these codes is unknown here")


def _stored_axis(codes: Tensor, use: Use, axis: int) -> int:
    """The axis of the initializer that reaches a node as `axis`."""
    if not -codes.ndim <= axis < codes.ndim:
        raise UnknownSchemeError(f"its scales lie along the axis {axis}, which it does not have")
    is_from_end, axis = axis < 0, axis % codes.ndim
    for step in reversed(use.via):
        family, order = step.facts.family, step.facts.permutation or range(codes.ndim)[::-1]
        if (
            family is Family.TRANSPOSE
            and isinstance(order, tuple | range)
            and {*order} == {*range(codes.ndim)}
        ):
            axis = int(order[axis % len(order)])
        elif family is not Family.IDENTITY and not (
            family is Family.LOOKUP and step.facts.axis == 0 and axis and is_from_end
        ):
            raise UnknownSchemeError(f"a {step.node.op} moves its codes before they meet their scales")
    return axis


def _scaled(
    codes: Tensor, use: Use, scales: Recipe, zero_points: Recipe | None, axis: int, block_size: int = 0
) -> Recipe:
    """Scales for the tensor, along `axis`, or for blocks along it. Batches of matrices may have their own."""
    sample = max((each.result for each in (scales, zero_points) if each), key=lambda each: each.size)
    block, grain = list(codes.shape), "per tensor"
    if block_size and sample.size != 1:
        block, grain = [1] * codes.ndim, f"groups of {block_size}"
        block[_stored_axis(codes, use, axis)] = block_size
    elif sample.size != 1:
        axis, grain = _stored_axis(codes, use, axis), "per channel"
        if sample.size != codes.shape[axis] and sample.ndim > 1:
            block[:-2] = [1] * (codes.ndim - 2)
        block[axis] = 1
    if sample.ndim > 1 and any(step.facts.family is Family.TRANSPOSE for step in use.via):
        raise UnknownSchemeError("a Transpose moves its codes before they meet their scales")
    decode = partial(decoding.linear, tuple(block))
    return recipe_of(decode, codes, scales, zero_points).named(f"{codes.dtype}, {grain}", codes.dtype.bits)


def _linear(scale: int, zero_point: int, axis: int, codes: Tensor, use: Use) -> Recipe:
    return _scaled(codes, use, _scales(use, scale), optional(use, zero_point), axis)


def _scales(use: Use, position: int) -> Recipe:
    """NVFP4's are themselves quantized, with one scale for all."""
    scope, value, _ = use.source(position)
    node = scope.graph.producers.get(value)
    if node is None or node.op != "DequantizeLinear":
        return operand(use.source(position))
    inner = Use(scope, node, 0, scope.graph.dialect.facts(node), ())
    codes, axis = operand(inner.source(0)).result, integer(inner, "axis", 1)
    scales = operand(inner.source(1))
    return _scaled(codes, inner, scales, optional(inner, 2), axis, integer(inner, "block_size", 0))


def _dequantize(codes: Tensor, use: Use) -> Recipe:
    axis, block_size = integer(use, "axis", 1), integer(use, "block_size", 0)
    if codes.ndim == 1:  # Quantizers leave the axis of a bias at its default.
        axis = 0
    return _scaled(codes, use, _scales(use, 1), optional(use, 2), axis, block_size)


def _gemm(codes: Tensor, use: Use) -> Recipe:
    return _linear(4, 5, 0 if integer(use, "transB", 0) else 1, codes, use)


def _bias(codes: Tensor, use: Use) -> Recipe:
    """It is added to the integer sums, so its scale is the kernel's times the input's."""
    alpha = use.node.attributes.get("alpha", 1.0)
    if not isinstance(alpha, float):
        raise UnknownSchemeError("its alpha is no number")
    by_kernel = _scaled(codes, use, _scales(use, 4), None, -1)
    whole = recipe_of(partial(decoding.rescaled, alpha), by_kernel, _scales(use, 1))
    return whole.named(by_kernel.scheme, by_kernel.bits)


def _lstm(scale: int, codes: Tensor, use: Use) -> Recipe:
    """`[directions, inputs, gates]`, with scales for each direction, or for each of its columns too."""
    return _linear(scale, scale + 1, 0 if _scales(use, scale).result.ndim < 2 else -1, codes, use)


def _integer_product(zero_point: int, axis: int, codes: Tensor, use: Use) -> Recipe | None:
    """The sums are cast, and then multiplied by the scale of the input and by that of the weight."""
    factors = _factors(use)
    if factors is None:
        return None
    scope, value, _ = origin(use.scope, use.node.inputs[1 - use.position], _MOVING)
    quantizer = scope.graph.producers.get(value)
    of_input = None
    if quantizer and quantizer.op == "QuantizeLinear" and len(quantizer.inputs) > 1:
        of_input = origin(scope, quantizer.inputs[1])
    constants = [each for each in factors if each.constant and each != of_input]
    if len(factors) == 2 and len(constants) == 1:
        scales = operand(constants[0])
    elif len(factors) == len(constants) == 1 and of_input and operand(of_input).result.size == 1:
        scales = recipe_of(decoding.quotient, operand(constants[0]), operand(of_input))
    else:
        raise UnknownSchemeError("the graph does not show which scale is its own")
    return _scaled(codes, use, scales, optional(use, zero_point), axis)


def _factors(product: Use) -> list[Address] | None:
    """Up to two values that multiply an integer product once it is cast; None if it never is."""
    is_cast = False
    for use in _after(product):
        is_cast |= use.facts.family is Family.CAST
        steps = [step for step in (*use.via, use) if step.facts.family is Family.MULTIPLY]
        factors = [each for step in steps for each in _split(step.source(1 - step.position))]
        if len(factors) > 1 or (factors and use is not steps[-1]):
            return factors
        if factors and not any(each.facts.family is Family.MULTIPLY for each in _after(use)):
            return factors
    return [] if is_cast else None


def _after(use: Use) -> Iterator[Use]:
    def goes_on(step: Use) -> bool:
        is_cast = any(each.facts.family is Family.CAST for each in (use, *step.via))
        is_integer_bias = step.facts.family is Family.ADD and not is_cast and use.node.op != "Mul"
        return is_integer_bias or step.facts.family in (Family.CAST, Family.IDENTITY, Family.MULTIPLY)

    return uses(Address(use.scope, next(iter(use.node.outputs), "")), goes_on)


def _split(factor: Address) -> list[Address]:
    """The two of a product, or else the value itself."""
    through = (Family.IDENTITY, Family.CAST, Family.RESHAPE)
    scope, value, _ = source = origin(factor.scope, factor.local_name, through)
    node = scope.graph.producers.get(value)
    is_product = node is not None and scope.graph.family(node) is Family.MULTIPLY
    return [origin(scope, each, through) for each in node.inputs] if node and is_product else [source]


def _n_bits(codes: Tensor, use: Use) -> Recipe:
    rows, columns, size, bits = _matrix_sizes(use, bits=integer(use, "bits", 4))
    if use.node.attributes.get("weight_prepacked"):
        raise UnknownSchemeError("its codes are in the order of one kind of processor")
    decode = partial(decoding.n_bits, (rows, columns), size, bits)
    recipe = recipe_of(decode, codes, _scales(use, 2), optional(use, 3), optional(use, 4))
    return recipe.named(f"MatMulNBits, groups of {size}", bits)


def _bitsandbytes(codes: Tensor, use: Use) -> Recipe:
    rows, columns, size, bits = _matrix_sizes(use, bits=4)
    kind = {0: "FP4", 1: "NF4"}.get(integer(use, "quant_type"))
    if kind is None:
        raise UnknownSchemeError("its quant_type is unknown here")
    recipe = recipe_of(partial(decoding.bitsandbytes, (rows, columns), size, kind), codes, _scales(use, 2))
    return recipe.named(f"MatMulBnb4 {kind}, groups of {size}", bits)


def _matrix_sizes(use: Use, bits: int) -> tuple[int, int, int, int]:
    sizes = integer(use, "N"), integer(use, "K"), integer(use, "block_size"), bits
    if min(sizes) < 1 or max(sizes) >= 1 << 24 or bits > 8:
        raise UnknownSchemeError(f"its N, K, block_size and bits are {list(sizes)}")
    if any(step.facts.family not in (Family.IDENTITY, Family.RESHAPE) for step in use.via):
        raise UnknownSchemeError("its codes are moved before they meet their scales")
    return sizes


def _gathered(codes: Tensor, use: Use) -> Recipe:
    """uint8 packs its codes along the last axis. A model may share them with a MatMulNBits."""
    size, bits = integer(use, "block_size", 128), integer(use, "bits", 4)
    axis, scales, zero_points = integer(use, "quantize_axis", 1), _scales(use, 2), optional(use, 3)
    if codes.dtype.name != "uint8":
        return _scaled(codes, use, scales, zero_points, axis, size)
    if size < 1 or bits not in (2, 4, 8) or _stored_axis(codes, use, axis) != codes.ndim - 1:
        raise UnknownSchemeError(f"it has {bits} bits, in blocks of {size} along the axis {axis}")
    shape = (*codes.shape[:-1], codes.shape[-1] * 8 // bits)
    recipe = recipe_of(partial(decoding.n_bits, shape, size, bits), codes, scales, zero_points)
    return recipe.named(f"GatherBlockQuantized, groups of {size}", bits)


_MS = "com.microsoft."
_RULES: dict[tuple[str, int], _Rule] = {
    **{(f"{domain}DequantizeLinear", 0): _dequantize for domain in ("", _MS)},
    **{(f"{domain}QLinearConv", 3): partial(_linear, 4, 5, 0) for domain in ("", _MS)},
    **{(f"{domain}QLinearConv", 8): _bias for domain in ("", _MS)},
    ("QLinearMatMul", 0): partial(_linear, 1, 2, -2),
    ("QLinearMatMul", 3): partial(_linear, 4, 5, -1),
    ("MatMulInteger", 0): partial(_integer_product, 2, -2),
    ("MatMulInteger", 1): partial(_integer_product, 3, -1),
    ("ConvInteger", 1): partial(_integer_product, 3, 0),
    (f"{_MS}QGemm", 0): partial(_linear, 1, 2, 0),
    (f"{_MS}QGemm", 3): _gemm,
    (f"{_MS}QGemm", 6): _bias,
    (f"{_MS}DynamicQuantizeMatMul", 1): partial(_linear, 2, 3, -1),
    (f"{_MS}MatMulIntegerToFloat", 0): partial(_linear, 2, 4, -2),
    (f"{_MS}MatMulIntegerToFloat", 1): partial(_linear, 3, 5, -1),
    (f"{_MS}QAttention", 1): partial(_linear, 4, 7, -1),
    (f"{_MS}DynamicQuantizeLSTM", 1): partial(_lstm, 8),
    (f"{_MS}DynamicQuantizeLSTM", 2): partial(_lstm, 10),
    (f"{_MS}MatMulNBits", 1): _n_bits,
    (f"{_MS}MatMulBnb4", 1): _bitsandbytes,
    (f"{_MS}GatherBlockQuantized", 0): _gathered,
    **{(f"{_MS}QEmbedLayerNormalization", at): partial(_linear, at + 6, at + 11, 0) for at in range(2, 7)},
    **{
        (f"{_MS}QLinear{op}", at): partial(_linear, at + 1, at + 2, 0)
        for op, places in (("Add", (0, 3)), ("Mul", (0, 3)), ("Where", (1, 4)), ("Concat", range(2, 50, 3)))
        for at in places
    },
}
"""By an op and the position of the codes among its inputs. `_linear` takes those of their scale and their
zero point, and the axis of its channels."""
