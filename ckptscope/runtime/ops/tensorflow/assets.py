"""The vocabulary files that fill a model's tables."""

import os
import re
from contextlib import closing

from ckptscope.model import Model
from ckptscope.runtime.arrays import OpError
from ckptscope.sources import Location, location_of


def read_asset(model: Model, path: bytes) -> bytes:
    """A graph may name any path, but only the model's own files are read."""
    with closing(_find_asset(model, os.fsdecode(path)).open()) as source:
        return source.span(0, source.size, "vocabulary").read()


def _find_asset(model: Model, path: str) -> Location:
    for asset in model.assets.values():
        if str(asset) == path:
            return asset
    name, home = re.split(r"[/\\]", path)[-1], location_of(model.path)
    neighbour = home / "model" if home.is_dir() else home
    for relative in (f"assets/{name}", name):
        if (found := neighbour.inside(relative)).is_file():
            return found
    raise OpError(f"the vocabulary {path!r} is not among the model's files: copy it into {neighbour.parent}")
