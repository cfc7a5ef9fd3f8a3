"""How each framework restores a checkpoint into a model."""

from typing import NamedTuple

from ckptscope.model import Model


class Loader(NamedTuple):
    name: str
    casts: bool
    """Whether values of another numeric type load."""
    refuses_unused: bool
    suffix: str | None
    """Of a file that `export` writes and that it loads."""
    partial: str
    """How to load only what fits."""


_TENSORFLOW = Loader("TensorFlow", False, False, ".ckpt", "")
_PYTORCH = Loader("PyTorch", True, True, ".safetensors", "load_state_dict(..., strict=False)")
_KERAS = Loader("Keras", True, False, None, "load_weights(..., skip_mismatch=True)")
_BY_FORMAT = {
    **dict.fromkeys(("pytorch", "safetensors", "torch-distributed", "torch-export"), _PYTORCH),
    "keras": _KERAS,
}


def loader_of(target: Model) -> Loader:
    return _BY_FORMAT.get(target.format, _TENSORFLOW)
