"""A Hugging Face model's folder: which of its files are the model, and its `config.json`."""

import re
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from ckptscope.errors import CkptscopeError, quote_names
from ckptscope.model import Model, Problem
from ckptscope.readers.common.diagnose import problem_of, wrong_file_type
from ckptscope.readers.common.text import parse_json_object, read_text
from ckptscope.readers.locating.claim import FILE, Claim, Format
from ckptscope.readers.locating.folder import Folder
from ckptscope.sources import Location, Source

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors"),
    *("diffusion_pytorch_model.bin.index.json", "diffusion_pytorch_model.bin"),
)
"""In the order in which transformers and diffusers look for them."""
_TRAINER_STEMS = "training_args|optimizer|scheduler|scaler|sampler|rng_state|random_states"
TRAINER_FILE = re.compile(rf"({_TRAINER_STEMS})(_[0-9]+)?\.(bin|pth?|pkl)")
"""What a trainer keeps beside a model."""
_WEIGHTS = r"(\w*_)?model([.-][\w.-]+)?\.(safetensors|bin|h5|msgpack)(\.index(\.[\w-]+)?\.json)?"
_SHARD = r"-[0-9]{5}-of-[0-9]{5,6}(?=\.)"
_TRAINER_SAVE = r"checkpoint-([0-9]{1,18})"


class HuggingFace(Format):
    def claims_in(self, folder: Folder) -> list[Claim]:
        has_settings = not folder.is_listed or folder.file(CONFIG, "trainer_state.json")
        if has_settings and (file := _named_by_config(folder) or folder.file(*_WEIGHT_FILES)):
            return [_beside_other_saves(file, folder)]
        if folder.is_listed and folder.file(ADAPTER_CONFIG) and (file := folder.file(*ADAPTER_FILES)):
            note = f"opened {file}, an adapter's own tensors; to apply it, open its base with `adapter=`"
            return [Claim(FILE, file, (file,), notes=(note,))]
        return []

    def resolve(self, place: Folder, found: list[Claim]) -> list[Claim]:
        """A Trainer's output folder that has no final model yet stands for its last checkpoint."""
        folders = [each.location.parent for each in found]
        if len(found) < 2 or any(str(folder.parent) != str(place.location) for folder in folders):
            return found
        steps = [int(match[1]) for folder in folders if (match := re.fullmatch(_TRAINER_SAVE, folder.name))]
        if len(set(steps)) < len(found):
            return found
        last = found[steps.index(max(steps))]
        note = f"opened {last.location.parent}, the last of {len(found):,} checkpoints"
        return [replace(last, notes=(note, *last.notes))]


def _named_by_config(folder: Folder) -> Location | None:
    """The file that `transformers_weights` names. The config is read only where that could matter."""
    saves = {
        re.sub(_SHARD, "", name).removesuffix(".index.json")
        for name in folder.names
        if name.endswith((".safetensors", ".safetensors.index.json"))
    }
    if saves <= {"model.safetensors"} or (config := folder.file(CONFIG)) is None:
        return None
    with suppress(CkptscopeError):  # A damaged config is reported when the model is read.
        name = read_settings(config).get("transformers_weights")
        return folder.file(name) if isinstance(name, str) else None
    return None


def _beside_other_saves(file: Location, folder: Folder) -> Claim:
    """A save under the same name is most likely left over from another; a variant or format is meant."""
    own, stale = _save_name(file.name), []
    others: dict[str, str] = {}
    for name in sorted(folder.names, key=lambda name: not name.endswith(".json")):
        if name == file.name or not re.fullmatch(_WEIGHTS, name):
            continue
        if _save_name(name) != own:
            others.setdefault(_save_name(name), name)
        elif not file.name.endswith(".json"):
            stale.append(name)
    note = f"opened {file}, as its framework would, and not {quote_names(others.values())}"
    message = f"{file} is what transformers loads, but files of a sharded save lie beside it"
    hint = "If that save is the one that you want, name its index. Remove whichever is out of date."
    problem = Problem("mixed-saves", f"{message}: {quote_names(stale, 3)}", hint, is_warning=True)
    has_shards = any(not name.endswith(".json") for name in stale)  # MLX writes an index for one file too.
    return Claim(FILE, file, (file,), notes=(note,) * bool(others), problems=(problem,) * has_shards)


def _save_name(name: str) -> str:
    """`model.fp16.safetensors`, for that variant's shards and `model.safetensors.index.fp16.json` too."""
    return re.sub(r"(\.\w+)\.index(\.[\w-]+)?\.json$", r"\2\1", re.sub(_SHARD, "", name))


def read_settings(file: Location) -> dict[str, Any]:
    with closing(file.open()) as source:
        return _parsed(source)


def _parsed(source: Source) -> dict[str, Any]:
    if found := wrong_file_type(source):
        raise found.error(source.path)
    return parse_json_object(read_text(source), where=source.path)


def with_config(model: Model, file: Location) -> Model:
    """The model in `file`, with the configuration beside it as metadata."""
    is_usual = re.fullmatch(_WEIGHTS, file.name)
    if is_usual and model.step is None and (save := re.fullmatch(_TRAINER_SAVE, file.parent.name)):
        model = replace(model, step=int(save[1]))
    is_adapter = file.name in ADAPTER_FILES
    config = file.parent / (ADAPTER_CONFIG if is_adapter else CONFIG)
    may_be_named = not file.is_remote and ".safetensors" in file.name
    if not (is_usual or may_be_named) or not config.is_file():
        return model
    try:
        with closing(config.open()) as source:
            values = _parsed(source)
    except CkptscopeError as error:
        problem = replace(problem_of(error), is_warning=True)
        return (
            replace(model, problems=(*model.problems, problem), config_problem=problem) if is_usual else model
        )
    if is_adapter:
        return replace(model, config=values)
    if not is_usual and values.get("transformers_weights") != file.name:
        return model
    from ckptscope.readers.common.ties import with_tied_embeddings

    first: dict[str, object] = {key: values[key] for key in ("architectures", "model_type") if key in values}
    model = replace(model, metadata={**first, **values, **model.metadata}, sources=(*model.sources, source))
    return with_tied_embeddings(replace(model, config=values, config_file=config))
