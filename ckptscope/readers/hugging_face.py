"""A Hugging Face model's folder: which of its files are the model, and its `config.json`."""

import re
from contextlib import closing
from dataclasses import replace

from ckptscope.errors import CkptscopeError
from ckptscope.model import Model
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.locating.claim import FILE, Claim, Format
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location

_WEIGHT_FILES = (
    *("model.safetensors.index.json", "model.safetensors"),
    *("pytorch_model.bin.index.json", "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors"),
)
"""Beside a `config.json`, these hold the same weights, and the first is preferred."""
_TRAINER_STEMS = "training_args|optimizer|scheduler|scaler|sampler|rng_state|random_states"
TRAINER_FILE = re.compile(rf"({_TRAINER_STEMS})(_[0-9]+)?\.(bin|pth?|pkl)")
"""What a trainer keeps beside a model."""
_WEIGHTS = re.compile(r"(\w*_)?model([.-][\w.-]+)?\.(safetensors|bin|h5)(\.index\.json)?")


class HuggingFace(Format):
    def claims_in(self, folder: Folder) -> list[Claim]:
        file = folder.file(*_WEIGHT_FILES) if not folder.is_listed or folder.file("config.json") else None
        return [Claim(FILE, file, (file,))] if file else []


def with_config(model: Model, file: Location) -> Model:
    """The model in `file`, with the configuration beside it as metadata."""
    config = file.parent / "config.json"
    if not _WEIGHTS.fullmatch(file.name) or not config.is_file():
        return model
    try:
        with closing(config.open()) as source:
            values = parse_json_object(read_text(source), where=source.path)
    except CkptscopeError as error:
        return replace(model, problems=(*model.problems, replace(problem_of(error), is_warning=True)))
    first: dict[str, object] = {key: values[key] for key in ("architectures", "model_type") if key in values}
    return replace(model, metadata={**first, **values, **model.metadata}, sources=(*model.sources, source))
