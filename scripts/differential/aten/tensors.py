"""Functions of tensors. Each program has many results, as an export takes far longer than a run."""

import torch
from torch.nn import functional as f

from scripts.differential.aten.build import programs

_UNARY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac isfinite isinf
    isnan log log10 log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc
    logical_not nan_to_num lgamma erfinv logit
"""
_BINARY = """
    add sub mul div rsub pow maximum minimum fmax atan2 hypot fmod remainder floor_divide eq ne lt le gt ge
    logical_and logical_or logical_xor logaddexp xlogy copysign max min
"""
_REDUCTIONS = "sum mean prod amax amin max min argmax argmin var std logsumexp"
_WHOLE = "add mul div fmod remainder floor_divide bitwise_and bitwise_or bitwise_xor lt"
_ACTIVATIONS = """
    relu relu6 elu selu celu gelu silu mish leaky_relu hardtanh hardsigmoid hardswish softplus softsign
    logsigmoid softshrink hardshrink tanhshrink glu
"""


def _of(function, *kinds):
    """`function` takes an axis and a flag, and then tensors of one shape."""

    def row(draw):
        shape, settings = (draw.integer(2, 3), 4, 2 * draw.integer(2, 3)), (draw.integer(-3, 2), draw.flag())
        made = {"f": lambda: draw.floats(shape), "i": lambda: draw.ints(shape, 0, 1, "int64")}
        made["n"] = lambda: draw.ints(shape, 1, 9, draw.choice("int32", "int64")) * draw.choice(1, -1)
        return lambda *inputs: function(*settings, *inputs), *(made[kind]() for kind in kinds or "ff")

    return row


def _writes(axis, flag, x, y):
    a = x * 2
    view, row, other = a.transpose(0, 1), a[0], a.reshape(-1)
    view[1:3].mul_(3)
    row.add_(y[0])
    first = other + 1
    a.chunk(2, -1)[int(flag)].zero_()
    a[:, 0, ::2] = 5
    a.flatten(1).clamp_(-4, 4)
    copied = view.contiguous()
    copied.fill_(1.5)
    a[y > 1] = 0
    a[0].diagonal().copy_(y[0, 0, :4])
    f.dropout(a, training=False).neg_()
    with torch.no_grad():
        a[1].sub_(1)
    return a, view, row, other, first, copied


def _control(axis, flag, x, y):
    branch = torch.cond(x.sum() > 0, lambda a, b: (a.sin(), b + 1), lambda a, b: (a * b, b.cos()), (x, y))
    looped = torch.while_loop(lambda n, a: n < 3, lambda n, a: (n + 1, a * y), (torch.tensor(0), x))
    return branch, looped, torch._higher_order_ops.map(lambda a, b: a + b.sum(0), x, y)


def _autocast(axis, flag, x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ y.mT) / 4


programs(
    {
        "unary": _of(lambda axis, flag, x, y: [getattr(torch, name)(x) for name in _UNARY.split()]),
        "binary": _of(
            lambda axis, flag, x, y: [getattr(torch, name)(x, y.select(0, 0)) for name in _BINARY.split()]
        ),
        "whole numbers": _of(
            lambda axis, flag, a, b: [
                *(getattr(torch, name)(a, b) for name in _WHOLE.split()),
                *(torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")),
                *(
                    a & 3,
                    ~a,
                    a << 2,
                    a >> 1,
                    a**2,
                    a * 0.5,
                    a.sum(axis),
                    a.cumsum(axis),
                    a.sqrt(),
                    a > 2.5,
                    (a > 0) | (b > 0),
                ),
            ],
            "n",
            "n",
        ),
        "scalars": _of(
            lambda axis, flag, x, y: [
                *(
                    x + 1,
                    2 - x,
                    3 / x,
                    x**3,
                    2**x,
                    x % 0.7,
                    x // 0.7,
                    torch.add(x, y, alpha=2),
                    x.clamp(min=0),
                    x.clamp(y, y + 1),
                ),
                *(
                    x.clamp_max(0.5),
                    torch.where(x > 0, x, 0.0),
                    torch.where(x > y, 1, 2),
                    x.masked_fill(y > 0, -torch.inf),
                ),
                *(
                    torch.lerp(x, y, 0.3),
                    torch.addcmul(x, y, y, value=2),
                    x.double() * y,
                    x.half() + 1,
                    x.long(),
                    x.bool(),
                ),
                *(x.type_as(y.double()), x.round(decimals=1), x.bfloat16() * y),
            ]
        ),
        "activations": _of(
            lambda axis, flag, x, y: [
                *(getattr(f, name)(x) for name in _ACTIVATIONS.split()),
                *(
                    f.gelu(x, approximate="tanh"),
                    f.elu(x, 0.5),
                    f.celu(x, 0.5),
                    f.softplus(x, 2, 1),
                    f.threshold(x, 0.2, -1),
                ),
                *(
                    f.prelu(x, y[0, :, 0]),
                    x.softmax(axis),
                    x.log_softmax(axis),
                    f.softmin(x, axis),
                    f.normalize(x, 1, axis),
                ),
            ]
        ),
        "reductions": _of(
            lambda axis, flag, x, y: [
                *(
                    getattr(torch, name)(x, axis, keepdim=flag)
                    for name in [
                        "sum",
                        "mean",
                        "prod",
                        "amax",
                        "amin",
                        "max",
                        "min",
                        "argmax",
                        "argmin",
                        "var",
                        "std",
                        "logsumexp",
                    ]
                ),
                *(getattr(x, name)() for name in ("sum", "mean", "max", "argmin", "std", "norm")),
                *(
                    (x > 0).any(axis, flag),
                    (x > -1.9).all(),
                    torch.var_mean(x, (0, 2), correction=0),
                    x.cumsum(axis),
                    x.cumprod(axis),
                ),
                *(torch.linalg.vector_norm(x, order, axis, flag) for order in (0, 1, 3, torch.inf)),
                *(
                    f.cosine_similarity(x, y, axis),
                    torch.cdist(x, y),
                    x.diff(dim=axis),
                    (x > 0).count_nonzero(axis),
                ),
            ]
        ),
        "views": _of(
            lambda axis, flag, x, y: [
                *(
                    x.view(-1, 2),
                    x.flatten(1),
                    x.unflatten(1, (2, -1)),
                    x.unsqueeze(axis).squeeze(),
                    x[:, :1].squeeze((0, 1)),
                    x.mT,
                ),
                *(
                    x.permute(2, 0, 1),
                    x.movedim(axis, 0),
                    x[0].t(),
                    x[0].T,
                    x[:, :1].expand(2, -1, 3, -1),
                    x[:1].expand_as(y),
                ),
                *(
                    x[:, 1:-1, ::2],
                    x.narrow(axis, -2, 2),
                    x.select(axis, -1),
                    x.diagonal(1, 1, 2),
                    x.unfold(2, 3, 2),
                    x.unbind(axis),
                ),
                *(
                    x.split(3, axis),
                    x.split([1, 3], 1),
                    x.chunk(3, 2),
                    x.tensor_split(3, 1),
                    x.as_strided((2, 3), (4, 2), 1),
                ),
                *(
                    x.view(torch.int32),
                    torch.view_as_real(
                        torch.view_as_complex(x[..., :2].contiguous()) * torch.polar(y[..., 0], y[..., 1])
                    ),
                ),
            ]
        ),
        "joins": _of(
            lambda axis, flag, x, y: [
                *(
                    torch.cat([x, y.double()], axis),
                    torch.stack([x, y], axis),
                    torch.hstack([x, y]),
                    x.repeat(2, 1, 2, 1),
                    x.tile(2),
                ),
                *(
                    x.repeat_interleave(2, axis),
                    x.flip(axis),
                    x.roll(2, axis),
                    x.roll(3),
                    x.tril(1),
                    x.triu(-1),
                ),
                *(f.pad(x, (1, 2), mode) for mode in ("reflect", "replicate", "circular")),
                *(
                    f.pad(x, (1, -1, 2, 0), value=3),
                    f.pad(x, (1, 0, 2, 1), "reflect"),
                    torch.meshgrid(x[0, 0], y[:, 0, 0], indexing="xy"),
                ),
                *(f.pixel_shuffle(x.transpose(0, 1), 2), f.pixel_unshuffle(x, 2), f.channel_shuffle(x, 2)),
            ]
        ),
        "creation": _of(
            lambda axis, flag, x, y: [
                *(
                    torch.zeros(2, 3),
                    torch.ones(2, dtype=torch.int32),
                    torch.full((2,), 1.5),
                    torch.full_like(x, 2),
                    x.new_ones(3),
                ),
                *(
                    torch.arange(5),
                    torch.arange(1, 2, 0.3),
                    torch.linspace(-1, 1, 7),
                    torch.eye(2, 3),
                    torch.tensor([1.0, 2.0]) + 1,
                ),
                *(torch.hann_window(8), torch.zeros_like(x, dtype=torch.bool), x.clone(), x.detach() + 0),
            ]
        ),
        "indexing": _of(
            lambda axis, flag, x, i: [
                *(
                    x[i[0, 0]],
                    x[:, i[0]],
                    x[i[0, 0], :, i[1, 1] - 1],
                    x.index_select(axis, i[0, 0]),
                    x.gather(axis, i[:2, :2, :2]),
                ),
                *(
                    f.embedding(i, x[0]),
                    f.one_hot(i, 3),
                    x.topk(2, axis, flag),
                    x.sort(axis, flag),
                    x.argsort(axis),
                ),
                *(
                    x.scatter_add(axis, i, x),
                    x.scatter(axis, i, 2.0),
                    x.index_add(0, i[:, 0, 0], x),
                    x.index_fill(axis, i[0, 0], 4),
                ),
                *(
                    x.scatter_reduce(axis, i, x * 2, how, include_self=flag)
                    for how in ("sum", "prod", "mean", "amax", "amin")
                ),
                *(
                    x.index_put((i[:, 0, 0],), x, accumulate=True),
                    x.masked_scatter(i > 0, x * 2),
                    x.take_along_dim(i, axis % 3),
                ),
                *(
                    torch.bucketize(x, torch.tensor([-1.0, 0.5])),
                    x.slice_scatter(x[:, :2] * 2, 1, 1, 3),
                    x.select_scatter(x[0] * 2, 0, 1),
                ),
                f.embedding_bag(i[0], x[0], mode="mean" if flag else "max"),
            ],
            "f",
            "i",
        ),
        "sizes from values": _of(
            lambda axis, flag, x, y: [x[y > 0], x.masked_select(y > 1), (x > 0).nonzero(), x * y.max().item()]
        ),
        "products": _of(
            lambda axis, flag, x, y: [
                *(
                    x @ y.mT,
                    x[0] @ y[0, 0],
                    torch.bmm(x, y.mT),
                    torch.mm(x[0], y[0].T),
                    torch.outer(x[0, 0], y[0, 1]),
                    x[0, 0].dot(y[0, 0]),
                ),
                *(
                    torch.addmm(x[0, :, :4], x[0], y[0].T, beta=0.5, alpha=2),
                    torch.baddbmm(x[..., :4], x, y.mT),
                    f.linear(x, y[0]),
                ),
                *(torch.einsum("abc,adc->bd", x, y), torch.tensordot(x, y, ([0, 2], [0, 2]))),
            ]
        ),
        "open sizes": _of(
            lambda axis, flag, x, y: [
                *(
                    x.reshape(x.shape[0] * 2, -1),
                    torch.arange(x.shape[2]) + 1,
                    x[..., : x.shape[2] // 2],
                    x / x.shape[2] ** 0.5,
                ),
                *(x.new_zeros(y.shape[0], 2), f.interpolate(x, scale_factor=1.5), x.mean(axis)),
            ]
        ),
        "writes": _of(_writes),
        "control": _of(_control),
        "autocast": _of(_autocast),
    }
)
