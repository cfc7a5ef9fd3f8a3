"""The files that people feed to a model, and the pickles that `check` follows."""

import io
import pickle
import wave
from collections import OrderedDict
from fractions import Fraction

import ckptscope
from ckptscope.analysis.run.feed_values import load_tensor
from ckptscope.analysis.run.labels import read_labels
from ckptscope.analysis.run.samples.sounds import sound_sample
from ckptscope.analysis.run.samples.tables import csv_samples, json_samples
from ckptscope.analysis.run.samples.target import Target
from ckptscope.model import ValueType
from ckptscope.model.dtypes import DTYPES
from ckptscope.readers.pickle_audit.files import audit_pickles
from ckptscope.sources import location_of
from scripts import FIXTURES
from scripts.fuzz.mutation import mutate_bytes, mutate_text, saved_text
from scripts.fuzz.targets import target
from scripts.fuzz.zips import zipped

_TYPES = [
    ValueType(DTYPES[dtype], shape)
    for dtype in ("float32", "int64", "string")
    for shape in (None, (None,), (None, 4), (1, None), (1, 1, 64))
]


def _attempts(seeds, read, *, is_text):
    """`seeds` are names with their bytes, and `read` takes a path and an input to feed."""
    model = ckptscope.open(next(FIXTURES.glob("inputs/csv-onnx-table/*.onnx")))

    def attempt(rng, folder):
        name, data = rng.choice(seeds)
        text = data.decode(errors="replace")[:600] if is_text else ""
        (folder / name).write_bytes(
            saved_text(rng, mutate_text(rng, text)) if is_text else mutate_bytes(rng, data)
        )
        try:
            read(str(folder / name), Target(model, model.graph.inputs[0], rng.choice(_TYPES)))
        except ckptscope.CkptscopeError:
            return False
        return True

    return attempt


def _seeds(pattern):
    return [(path.name, path.read_bytes()) for path in sorted(FIXTURES.glob(f"inputs/{pattern}"))]


@target
def csv_feeds():
    return _attempts(_seeds("*/*.csv"), lambda path, fed: csv_samples(path, [fed]), is_text=True)


@target
def json_feeds():
    texts = (b"[[1, 2.5, 3, 4]]", b'{"instances": [{"x": [1, 2]}, {"x": ["a", null]}]}', b'{"inputs": [1]}')
    seeds = [("x.json", text) for text in texts]
    return _attempts(seeds, lambda path, fed: json_samples(path, [fed]), is_text=True)


@target
def labels():
    return _attempts(_seeds("*/label*"), lambda path, _: read_labels(path), is_text=True)


@target
def onnx_test_data():
    return _attempts(_seeds("**/input_0.pb"), lambda path, _: load_tensor(path), is_text=False)


@target
def sounds():
    def sound(channels, width):
        with wave.open(data := io.BytesIO(), "wb") as file:
            file.setparams((channels, width, 16000, 0, "NONE", ""))
            file.writeframes(bytes(range(96)))
        return "a.wav", data.getvalue()

    return _attempts([sound(1, 2), sound(2, 1), sound(2, 3), sound(1, 4)], sound_sample, is_text=False)


@target
def pickle_audit():
    value = OrderedDict(a=[1.5, 2.5, 300, 7], b=Fraction(1, 3), c={b"y"}, d=pickle.dumps(len))
    seeds = [("m.pkl", pickle.dumps(value, protocol)) for protocol in (0, 2, 5)]
    seeds.append(("m.pt", zipped({"m/data.pkl": seeds[1][1]})))
    return _attempts(seeds, lambda path, _: audit_pickles(location_of(path)), is_text=False)
