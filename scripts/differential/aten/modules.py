"""The modules of `torch.nn`, with random options."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as f

from scripts.differential.aten.build import programs


def _image(draw, rank, channels=4):
    return draw.floats((2, channels, *draw.shape(rank, 6, 9)))


def _convolution(draw):
    rank, options = draw.integer(1, 3), {"groups": draw.choice(1, 2, 4), "bias": draw.flag()}
    options |= {
        "dilation": draw.shape(rank, high=2),
        "stride": draw.shape(rank, high=3),
        "padding": draw.shape(rank, 0, 2),
    }
    options |= draw.choice({}, {}, {"padding": "same", "stride": 1}, {"padding_mode": "reflect"})
    x = _image(draw, rank)
    return getattr(nn, f"Conv{rank}d")(4, 8, draw.shape(rank, high=3), **options), x if draw.flag(0.8) else x[
        0
    ]


def _transposed(draw):
    rank, options = draw.integer(1, 3), {"groups": draw.choice(1, 2), "dilation": draw.integer(1, 2)}
    options |= {
        "stride": draw.shape(rank, 2, 3),
        "padding": draw.shape(rank, 0, 1),
        "output_padding": draw.integer(0, 1),
    }
    return getattr(nn, f"ConvTranspose{rank}d")(4, 2, draw.shape(rank, high=3), **options), _image(draw, rank)


def _pooling(draw):
    rank, sizes = draw.integer(1, 3), draw.shape(3, high=5)
    window = {
        "kernel_size": draw.shape(rank, 2, 3),
        "stride": draw.choice(None, 1, 2),
        "padding": draw.integer(0, 1),
    }
    window["ceil_mode"] = draw.flag()
    layers = [
        getattr(nn, f"MaxPool{rank}d")(**window, dilation=draw.integer(1, 2), return_indices=draw.flag()),
        getattr(nn, f"AvgPool{rank}d")(**window, count_include_pad=draw.flag()),
        getattr(nn, f"AdaptiveAvgPool{rank}d")(draw.choice(1, sizes[:rank])),
        getattr(nn, f"AdaptiveMaxPool{rank}d")(sizes[:rank], return_indices=draw.flag()),
    ]
    return lambda x: [layer(x) for layer in layers], _image(draw, rank, 2)


def _resizing(draw):
    rank = draw.choice(1, 2, 2, 3)
    amount = draw.choice({"size": draw.shape(rank, high=14)}, {"scale_factor": draw.choice(0.6, 1.3, 2.0)})
    smooth = {"align_corners": draw.flag(), "antialias": rank == 2 and draw.flag(0.3)}
    modes = [{"mode": each} for each in ("nearest", "nearest-exact", "area")]
    modes += [
        {"mode": each, **smooth} for each in (["linear"], ["bilinear", "bicubic"], ["trilinear"])[rank - 1]
    ]
    return lambda x: [f.interpolate(x, **amount, **mode) for mode in modes], _image(draw, rank, 2)


def _sampling(draw):
    options = {"mode": draw.choice("bilinear", "nearest", "bicubic"), "align_corners": draw.flag()}
    sample = partial(f.grid_sample, padding_mode=draw.choice("zeros", "border", "reflection"), **options)
    window = {
        "kernel_size": draw.shape(2, high=3),
        "stride": draw.integer(1, 2),
        "padding": draw.integer(0, 1),
    }

    def apply(x, theta):
        grid = f.affine_grid(theta, (2, 2, 3, 4), align_corners=options["align_corners"])
        return sample(x, grid), f.fold(columns := f.unfold(x, **window), x.shape[2:], **window), columns

    return apply, _image(draw, 2, 2), draw.floats((2, 2, 3), -1, 1)


class _Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


def _normalization(draw):
    x, affine, eps = _image(draw, 2), draw.flag(0.7), draw.choice(1e-5, 0.1)
    layers = _Each(
        [
            nn.BatchNorm2d(4, eps, affine=affine, track_running_stats=draw.flag(0.7)),
            nn.InstanceNorm2d(4, eps, affine=affine, track_running_stats=draw.flag(0.3)),
            nn.GroupNorm(draw.choice(1, 2, 4), 4, eps, affine),
            nn.LayerNorm(x.shape[draw.integer(1, 3) :], eps, affine, bias=draw.flag()),
            nn.RMSNorm(x.shape[-1], draw.choice(None, eps), affine),
            nn.LocalResponseNorm(3),
            nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1), dim=draw.integer(0, 1)),
        ]
    )
    for each in layers.parameters():
        nn.init.uniform_(each, -1, 1)
    return layers, x


def _recurrent(draw):
    kind, options = (
        draw.choice("LSTM", "GRU", "RNN"),
        {"bias": draw.flag(0.7), "num_layers": draw.integer(1, 2)},
    )
    options |= {"batch_first": draw.flag(), "bidirectional": draw.flag()}
    options |= {
        "LSTM": {"proj_size": draw.choice(0, 2)},
        "RNN": {"nonlinearity": draw.choice("tanh", "relu")},
    }.get(kind, {})
    return getattr(nn, kind)(3, 4, **options), draw.floats((2, 3, 3))


def _attention(draw):
    heads, mask = (
        draw.choice(1, 2, 4),
        draw.choice(None, draw.floats((3, 5)), draw.rng.random((2, 1, 3, 5)) < 0.5),
    )
    options = {"is_causal": mask is None and draw.flag(), "scale": draw.choice(None, 0.3), "enable_gqa": True}
    arrays = draw.floats((2, 4, 3, 6)), draw.floats((2, heads, 5, 6)), draw.floats((2, heads, 5, 2))
    return partial(f.scaled_dot_product_attention, **options), *arrays, *([] if mask is None else [mask])


def _transformer(draw):
    options = {"batch_first": True, "norm_first": draw.flag(), "activation": draw.choice("relu", "gelu")}
    return nn.Transformer(4, 2, 1, 1, 6, **options), draw.floats((2, 3, 4)), draw.floats((2, 5, 4))


programs(
    {
        "convolution": _convolution,
        "transposed convolution": _transposed,
        "pooling": _pooling,
        "resizing": _resizing,
        "sampling": _sampling,
        "normalization": _normalization,
        "recurrent": _recurrent,
        "cells": lambda draw: (
            _Each([nn.LSTMCell(3, 2), nn.GRUCell(3, 2), nn.RNNCell(3, 2)]),
            draw.floats((2, 3)),
        ),
        "attention": _attention,
        "transformer": _transformer,
        "half": lambda draw: (nn.Linear(3, 2).to(torch.float16), draw.floats((2, 3), dtype="float16")),
    }
)
