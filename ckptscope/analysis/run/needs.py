"""What must be fed before a tensor can be computed."""

from ckptscope.analysis.run.request import chosen_signature, resolve_fetch
from ckptscope.model import Model
from ckptscope.runtime.plan import MissingFeed
from ckptscope.runtime.session import Session, prepare


def needed_feeds(model: Model, fetch: str) -> list[MissingFeed]:
    name = resolve_fetch(model, chosen_signature(model, None), fetch).name
    return prepare(Session(model), [name]).findings.missing_feeds
