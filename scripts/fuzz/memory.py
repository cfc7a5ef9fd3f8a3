"""A folder in memory, which spares most inputs the time that a disk takes."""

import posixpath
from dataclasses import dataclass, field

from ckptscope.errors import NotFoundError
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.locating.detect import read_file
from ckptscope.readers.locating.folder import Folder
from ckptscope.readers.tensorflow.checkpoint import read_checkpoint
from ckptscope.readers.tensorflow.files import checkpoint_named
from ckptscope.sources import Location, MemorySource


@dataclass(frozen=True)
class _Place(Location):
    path: str
    files: dict = field(compare=False)

    def __str__(self):
        return self.path

    @property
    def name(self):
        return posixpath.basename(self.path)

    @property
    def parent(self):
        return _Place(posixpath.dirname(self.path), self.files)

    def __truediv__(self, name):
        return _Place(posixpath.join(self.path, name), self.files)

    def is_file(self):
        return self.path in self.files

    def is_dir(self):
        return not self.path

    def children(self):
        return None if self.path else [self / name for name in sorted(self.files)]

    def open(self):
        if not self.is_file():
            raise NotFoundError("no such file", where=self.path)
        return MemorySource(self.files[self.path], self.path)


def open_in_memory(files):
    """The model that the first file belongs to."""
    first = _Place(next(iter(files)), files)
    is_checkpoint = first.name.endswith((".index", ".ckpt"))
    checkpoint = is_checkpoint and checkpoint_named(Folder(first.parent), first.name.removesuffix(".index"))
    return read_checkpoint(checkpoint, OpenOptions()) if checkpoint else read_file(first, OpenOptions())
