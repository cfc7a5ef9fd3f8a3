"""What `pickle.dump` writes of numpy's, JAX's or PyTorch's arrays. Nothing is imported and nothing called."""

from __future__ import annotations

from dataclasses import replace

from ckptscope.errors import CorruptFileError, UnsupportedError
from ckptscope.model import Model, Problem
from ckptscope.readers.common.diagnose import explain
from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.pytorch.containers import Container
from ckptscope.readers.pytorch.contents import Contents
from ckptscope.readers.pytorch.pickles import read_pickle
from ckptscope.readers.pytorch.saves import model_of
from ckptscope.sources import Location, Source, Span

_SEARCHED_NBYTES = 1 << 20


def read(location: Location, source: Source, options: OpenOptions) -> Model:
    try:
        pickle = read_pickle(source, leaves_bytes=True)
    except CorruptFileError as error:
        if b"joblib.numpy_pickle" in Span(source, 0, min(source.size, _SEARCHED_NBYTES)).read():
            hint = "Load it with joblib, if you trust it, and save its arrays as .npz."
            raise UnsupportedError(
                "was written by joblib, which is not supported", where=source.path, hint=hint
            ) from None
        raise explain(source, error) from None
    container = Container(pickle, is_plain=True)
    model = replace(model_of(source, container, Contents(container, source.path)), format="pickle")
    if pickle.end == source.size:
        return model
    message = f"{source.path}: {source.size - pickle.end:,} bytes follow its first pickle, and are not read"
    return replace(model, problems=(*model.problems, Problem("unsupported", message)))
