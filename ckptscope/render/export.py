"""What an export wrote, or would write."""

from collections import defaultdict
from collections.abc import Iterator

from ckptscope.model import Tensor
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, accent, bold, dim, indented, sections
from ckptscope.render.layout.numbers import format_bytes, format_shape
from ckptscope.render.layout.text import listed, plural
from ckptscope.transforms.export.plan import Item, Plan


def export_lines(plan: Plan, *, dry_run: bool) -> Iterator[Line]:
    """A dry run lists every tensor as well."""
    rows = columns(map(_row, plan.items), align="<<<><") if dry_run else ()
    return sections([_conclusion(plan, dry_run), *indented(_changes(plan))], rows)


def _conclusion(plan: Plan, dry_run: bool) -> Line:
    amount = f"{plural(len(plan.items), 'tensor')} ({format_bytes(plan.nbytes)})"
    return bold(
        f"{'Would write' if dry_run else 'Wrote'} {amount} to {plan.target.path}, as {plan.target.format}."
    )


def _changes(plan: Plan) -> Iterator[Line]:
    if renamed := sum(source.name != written.name for source, written in plan.items):
        yield f"{renamed:,} renamed"
    casts: dict[tuple[str, str], int] = defaultdict(int)
    for source, written in plan.items:
        casts[source.dtype.name, written.dtype.name] += 1
    yield from (f"{count:,} cast from {old} to {new}" for (old, new), count in casts.items() if old != new)
    left_out: dict[str, list[Tensor]] = defaultdict(list)
    for tensor, reason in plan.omissions:
        left_out[reason].append(tensor)
    for reason, tensors in left_out.items():
        size = format_bytes(sum(tensor.nbytes for tensor in tensors))
        yield [f"{len(tensors):,} left out ({size}), {reason}: ", dim(listed((t.name for t in tensors), 2))]


def _row(item: Item) -> list[Line]:
    source, written = item
    return [
        written.name,
        written.dtype.name if written.dtype.name == source.dtype.name else accent(written.dtype.name),
        format_shape(written.shape),
        format_bytes(written.nbytes),
        dim(f"from {source.name}") if source.name != written.name else "",
    ]
