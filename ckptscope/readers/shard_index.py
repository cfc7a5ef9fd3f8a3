"""The JSON index of a sharded model, opened by its own name."""

import re

from ckptscope.model import Model
from ckptscope.readers import safetensors
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.shards import read_index
from ckptscope.readers.common.text import leading_text
from ckptscope.readers.locating.signatures import is_pytorch
from ckptscope.sources import Location, Source


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    if re.search(r'\.weights\.h5"', leading_text(source)):
        from ckptscope.readers import keras

        return keras.read_index(location, source, options)
    return read_index(location, source, options, _read_shard)


def _read_shard(source: Source) -> Model:
    if not is_pytorch(source) and not source.path.lower().endswith(".bin"):
        return safetensors.read_shard(source)
    from ckptscope.readers import pytorch

    return pytorch.read_shard(source)
