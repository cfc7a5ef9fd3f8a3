"""Conversion between RGB and HSV, on the last axis. Hue is a fraction of a turn."""

from ckptscope.runtime.arrays import Array, ArrayModule, OpError


def rgb_to_hsv(xp: ArrayModule, x: Array) -> tuple[Array, Array, Array]:
    hue, value, chroma = hue_value_chroma(xp, x)
    return hue, xp.where(value > 0, chroma / value, 0), value


def hue_value_chroma(xp: ArrayModule, x: Array) -> tuple[Array, Array, Array]:
    """Chroma is the largest component less the smallest. Unlike saturation, it suits negative pixels."""
    red, green, blue = components(x)
    value = x.max(axis=-1)
    chroma = value - x.min(axis=-1)
    later = xp.where(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    sixths = xp.where(red == value, (green - blue) / chroma, later)
    return xp.where(chroma > 0, sixths / 6 - xp.floor(sixths / 6), 0), value, chroma


def to_rgb(xp: ArrayModule, hue: Array, value: Array, chroma: Array) -> Array:
    sixths = hue * 6
    shares = [xp.abs(sixths - 3) - 1, 2 - xp.abs(sixths - 2), 2 - xp.abs(sixths - 4)]
    return xp.stack([value - chroma * (1 - xp.clip(share, 0, 1)) for share in shares], axis=-1)


def components(x: Array) -> tuple[Array, Array, Array]:
    if x.shape[-1:] != (3,):
        raise OpError("the last axis must have 3 channels")
    return x[..., 0], x[..., 1], x[..., 2]
