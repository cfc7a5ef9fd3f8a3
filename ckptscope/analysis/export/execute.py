"""Carrying out an export's plan, a block at a time."""

from collections.abc import Iterator

from ckptscope.analysis.export.casting import cast_blocks
from ckptscope.analysis.export.plan import Plan
from ckptscope.model import Tensor
from ckptscope.model.storage import Values
from ckptscope.writers.payload import OnProgress, reporting


def write_export(plan: Plan, *, force: bool = False, on_progress: OnProgress | None = None) -> list[str]:
    """Nothing appears unless every checksum holds and every value fits. Returns notes on the files."""
    sources = {item.written: item.source for item in plan.items}

    def blocks_of(written: Tensor) -> Iterator[Values]:
        source = sources[written]
        is_cast = source.dtype.to_numpy() != written.dtype.to_numpy()
        return cast_blocks(source, written.dtype) if is_cast else source.blocks()

    return plan.target.write(list(sources), reporting(blocks_of, sources, on_progress), force=force)
