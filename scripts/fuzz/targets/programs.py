"""The graphs that Keras and torch.export write as JSON. One that opens is run too."""

import json
from contextlib import suppress

import ckptscope
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.request import Inputs, RunRequest
from scripts import FIXTURES
from scripts.fuzz.memory import open_in_memory
from scripts.fuzz.targets import target, try_files
from scripts.fuzz.targets.tensor_files import mutated_json
from scripts.fuzz.zips import unzipped, zipped

_WORDS = (
    "Functional",
    "Sequential",
    "Bidirectional",
    "TimeDistributed",
    "LSTM",
    "__tuple__",
    "as_tensor",
    "as_graph",
)


def _attempts(pattern, member):
    seeds = [(path.name, unzipped(path.read_bytes())) for path in sorted(FIXTURES.glob(pattern))]

    def attempt(rng, folder):
        name, members = rng.choice(seeds)
        key = next(each for each in members if each.endswith(member))
        text = mutated_json(rng, json.loads(members[key]), _WORDS).encode(errors="surrogatepass")
        files = {name: zipped(members | {key: text})}
        with suppress(ckptscope.CkptscopeError), open_in_memory(files) as model:
            run_model(model, RunRequest(inputs=Inputs(random=True)))
        return try_files(rng, folder, files)

    return attempt


@target
def keras_layers():
    return _attempts("graphs/*/*.keras", "config.json")


@target
def aten_program():
    return _attempts("graphs/*/*.pt2", "models/model.json")
