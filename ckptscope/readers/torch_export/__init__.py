"""What `torch.export.save` writes: a `.pt2` archive, or the folder that it unpacks to."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.errors import UnsupportedError
from ckptscope.model import Model, Problem
from ckptscope.readers.common.diagnose import problem_of
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.common.parts import merged
from ckptscope.readers.locating.claim import Claim
from ckptscope.readers.torch_export.archive import Archive, FolderArchive, ZipArchive
from ckptscope.readers.torch_export.program import with_graph
from ckptscope.readers.torch_export.weights import read_weights
from ckptscope.sources import Location, Source

_COMPILED = "data/aotinductor/"


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    return _read(ZipArchive(source))


def read_folder(claim: Claim, options: OpenOptions) -> Model:
    return _read(FolderArchive(claim.location, options))


def _read(archive: Archive) -> Model:
    """Where there are several programs, each tensor's name begins with that of its own."""
    programs = archive.programs()
    problems: list[Problem] = [archive.fault.problem(archive.path)] if archive.fault else []
    if any(name.startswith(_COMPILED) for name in archive.names):
        message = "holds a model that AOTInductor compiled, whose weights are part of its machine code"
        error = UnsupportedError(message, where=archive.path, hint="Name what torch.export.save wrote.")
        if not programs:
            raise error
        problems.append(problem_of(error))
    if not programs:
        raise archive.lacks("a program in models/")
    if archive.fault is None:
        problems += [problem_of(archive.lacks(p.graph)) for p in programs if p.graph not in archive.names]
    parts = [
        part
        for program in programs
        for part in read_weights(archive, program, f"{program.name}." if len(programs) > 1 else "")
    ]
    model = merged(archive.path, "torch-export", parts)
    model = with_graph(model, archive, programs)
    return replace(model, problems=(*problems, *model.problems), sources=tuple(archive.sources))
