"""The base of layouts that are a step away from another."""

from dataclasses import dataclass

from ckptscope.model import Storage
from ckptscope.sources.checksum import Digest


@dataclass(frozen=True, slots=True)
class ConvertedStorage(Storage):
    """Values that are made from those of another storage as they are read, and that share its checksum."""

    stored: Storage

    def verify(self, digest: Digest, name: str) -> None:
        self.stored.verify(digest, name)

    @property
    def has_checksum(self) -> bool:
        return self.stored.has_checksum

    @property
    def granule(self) -> int:
        return self.stored.granule

    @property
    def is_remote(self) -> bool:
        return self.stored.is_remote
