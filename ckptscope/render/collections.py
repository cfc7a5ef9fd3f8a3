"""A graph's collections."""

from collections.abc import Iterator, Mapping, Sequence

from ckptscope.escaping import text_of
from ckptscope.model import CollectionItem, Reference, Variable
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, bold, dim, indented, sections
from ckptscope.render.layout.numbers import format_shape
from ckptscope.render.layout.text import plural


def plain_item(item: CollectionItem) -> str | int | float:
    """An item's name, or a plain value as itself."""
    if isinstance(item, Variable | Reference):
        return item.name
    return text_of(item) if isinstance(item, bytes) else item


def item_cells(item: CollectionItem) -> list[Line]:
    if isinstance(item, Variable):
        return [item.name, dim(str(item.dtype or "?")), dim(format_shape(item.shape))]
    return [str(plain_item(item)), dim(item.kind if isinstance(item, Reference) else "value")]


def collection_lines(
    collections: Mapping[str, Sequence[CollectionItem]], most: int | None = None
) -> Iterator[Line]:
    """Each key with its items in stored order, or with the first `most` of them."""
    return sections(*(_one_collection(key, items, most) for key, items in collections.items()))


def _one_collection(key: str, items: Sequence[CollectionItem], most: int | None) -> Iterator[Line]:
    yield [bold(key), dim(f"  {plural(len(items), 'item')}")]
    shown = items if most is None or len(items) <= most + 1 else items[:most]
    yield from indented(columns(map(item_cells, shown)))
    if len(shown) < len(items):
        yield dim(f"  ... and {len(items) - len(shown):,} more, which --key shows")
