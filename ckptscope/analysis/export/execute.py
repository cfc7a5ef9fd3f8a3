"""Carrying out an export's plan, a block at a time."""

from collections.abc import Callable, Iterator

from ckptscope.analysis.export.casting import cast_blocks
from ckptscope.analysis.export.plan import Plan
from ckptscope.model import Tensor
from ckptscope.model.storage import Values


def write_export(
    plan: Plan, *, force: bool = False, on_progress: Callable[[int, int], None] | None = None
) -> list[str]:
    """Nothing appears unless every checksum holds and every value fits. Returns notes on the files."""
    sources = {item.written: item.source for item in plan.items}
    total, done = sum(tensor.size for tensor in sources), 0

    def blocks_of(written: Tensor) -> Iterator[Values]:
        nonlocal done
        source = sources[written]
        is_cast = source.dtype.to_numpy() != written.dtype.to_numpy()
        for block in cast_blocks(source, written.dtype) if is_cast else source.blocks():
            yield block
            done += len(block)
            if on_progress is not None:
                on_progress(done, total)

    return plan.target.write(list(sources), blocks_of, force=force)
