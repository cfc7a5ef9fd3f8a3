"""What must be fed before a tensor can be computed."""

from ckptscope.analysis.run.request import resolve_fetch
from ckptscope.model import Model
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare


def needed_feeds(model: Model, fetch: str) -> list[MissingFeed]:
    """In the order of the graph's inputs."""
    name = resolve_fetch(model, model.signature(None), fetch).name
    places = {name: at for at, name in enumerate(model.require_graph().inputs)}
    missing = prepare(Session(model), [name]).findings.missing_feeds
    return sorted(missing, key=lambda feed: places.get(feed.name, len(places)))
