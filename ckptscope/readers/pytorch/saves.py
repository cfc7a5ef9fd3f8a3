"""The model in one `torch.save`, or in those of several ranks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ckptscope.errors import UnsupportedError, quote_names
from ckptscope.limits import MAX_NESTING
from ckptscope.model import Model, Problem, TensorMap
from ckptscope.readers.common.diagnose import zero_tail_warning
from ckptscope.readers.common.parts import loss
from ckptscope.readers.pytorch.containers import Container, read_container
from ckptscope.readers.pytorch.contents import Contents
from ckptscope.readers.pytorch.dtensors import joined
from ckptscope.readers.pytorch.packed import packed_aliases
from ckptscope.readers.pytorch.tensors import Rebuilt
from ckptscope.readers.pytorch.usage import stored_step, usage_of
from ckptscope.sources import Source


def read_saved(source: Source, root: str) -> Model:
    """One `torch.save`, which may be a part of another format. `root` is the name of the saved object."""
    container = read_container(source)
    return model_of(source, container, contents_of(container, source.path, root))


def contents_of(container: Container, path: str, root: str = "") -> Contents:
    contents = Contents(container, path, root)
    if container.constants is not None:
        contents.tensors |= Contents(container.constants, path, "CONSTANTS").tensors
    return contents


def model_of(
    source: Source, container: Container, contents: Contents, by_rank: Mapping[int, Contents] | None = None
) -> Model:
    copies: list[str] = []
    if any(each.piece for each in contents.tensors.values()):
        copies = _join(contents, by_rank or {0: contents}, source.path)
    listed = {name: rebuilt.tensor for name, rebuilt in contents.tensors.items()}
    tensors = TensorMap(listed.values(), packed_aliases(listed))
    problems = _problems(source, container, tensors)
    usage = usage_of(contents, tensors)
    if differing := [name for name in copies if name.rpartition("@")[0] not in usage]:
        message = (
            f"{source.path}: ranks disagree on what they should all hold alike: {quote_names(differing, 3)}"
        )
        problems.append(Problem("mixed-saves", message, "The files may be from two saves.", is_warning=True))
    if contents.too_deep:
        message = f"{source.path}: what is nested over {MAX_NESTING} deep is left out"
        problems.append(Problem("unsupported", f"{message}: {quote_names(contents.too_deep, 1)}"))
    step = stored_step(contents.metadata)
    model = Model(
        source.path,
        "pytorch",
        tensors,
        usage=usage,
        step=step,
        global_step=step,
        metadata=contents.metadata,
        problems=tuple(problems),
        sources=(source,),
    )
    return (
        _with_subclasses(model, contents)
        if any(each.subclass for each in contents.tensors.values())
        else model
    )


def _join(first: Contents, by_rank: Mapping[int, Contents], path: str) -> list[str]:
    """Put the whole tensors into `first`. Returns the names of the ranks' copies that differ."""
    held: dict[str, dict[int, Rebuilt]] = {}
    for rank, contents in by_rank.items():
        for name, rebuilt in contents.tensors.items():
            held.setdefault(name, {})[rank] = rebuilt
    copies: list[str] = []
    for name, by_holder in held.items():
        whole, *others = joined({rank: (each.tensor, each.piece) for rank, each in by_holder.items()}, path)
        first.tensors[name] = next(iter(by_holder.values()))._replace(tensor=whole, piece=None)
        first.tensors |= {each.name: Rebuilt(each) for each in others}
        copies += (each.name for each in others)
    first.transient.update(copies)
    return copies


def _with_subclasses(model: Model, contents: Contents) -> Model:
    from ckptscope.readers.common.undecodable import with_weights
    from ckptscope.readers.schemes.layer import Layer, decoded
    from ckptscope.readers.schemes.torchao import read_subclass

    schemes, tensors = {}, dict(model.tensors.items())
    for name, rebuilt in contents.tensors.items():
        if own := rebuilt.subclass:
            layer = Layer(name, rebuilt.tensor, tensors, None, {}, model.path, "torchao", shape=own.shape)
            names = {key: part.name for key, part in own.parts.items()}
            schemes[name] = decoded(
                layer, partial(read_subclass, kind=own.kind, attributes=own.attributes, names=names)
            )
    return with_weights(model, schemes)


def _problems(source: Source, container: Container, tensors: TensorMap) -> list[Problem]:
    faults = {name: fault for name, tensor in tensors.items() if (fault := tensor.storage.fault)}
    lost = [name for name, fault in faults.items() if not isinstance(fault, UnsupportedError)]
    if container.fault is not None:
        return [container.fault.with_loss(len(lost), len(tensors)).problem(source.path, lost)]
    if lost:
        return [loss(faults[lost[0]], lost)]
    warning = zero_tail_warning(source, tensors.values())
    return [warning] if warning else []
