"""What `torch.save` and `torch.jit.save` write, read with nothing imported and nothing called."""

from __future__ import annotations

from ckptscope.errors import UnsupportedError, quote_names
from ckptscope.limits import MAX_NESTING
from ckptscope.model import Model, Problem, TensorMap
from ckptscope.readers.common.diagnose import problem_of, zero_tail_warning
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.shards import read_with_siblings
from ckptscope.readers.pytorch.containers import Container, read_container
from ckptscope.readers.pytorch.contents import Contents
from ckptscope.readers.pytorch.usage import stored_step, usage_of
from ckptscope.sources import Location, Source


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    return read_with_siblings(location, source, options, read_shard)


def read_shard(source: Source) -> Model:
    return read_saved(source, "")


def read_saved(source: Source, root: str) -> Model:
    """One `torch.save`, which may be a part of another format. `root` is the name of the saved object."""
    container = read_container(source)
    contents = Contents(container, source.path, root)
    if container.constants is not None:
        contents.tensors |= Contents(container.constants, source.path, "CONSTANTS").tensors
    tensors = TensorMap(rebuilt.tensor for rebuilt in contents.tensors.values())
    problems = _problems(source, container, tensors)
    if contents.too_deep:
        message = f"{source.path}: what is nested over {MAX_NESTING} deep is left out"
        problems.append(Problem("unsupported", f"{message}: {quote_names(contents.too_deep, 1)}"))
    step = stored_step(contents.metadata)
    return Model(
        source.path,
        "pytorch",
        tensors,
        usage=usage_of(contents, tensors),
        step=step,
        global_step=step,
        metadata=contents.metadata,
        problems=tuple(problems),
        sources=(source,),
    )


def _problems(source: Source, container: Container, tensors: TensorMap) -> list[Problem]:
    faults = {name: fault for name, tensor in tensors.items() if (fault := tensor.storage.fault)}
    lost = [name for name, fault in faults.items() if not isinstance(fault, UnsupportedError)]
    if container.fault is not None:
        return [container.fault.with_loss(len(lost), len(tensors)).problem(source.path, lost)]
    if lost:
        return [problem_of(faults[lost[0]], lost)]
    warning = zero_tail_warning(source, tensors.values())
    return [warning] if warning else []
