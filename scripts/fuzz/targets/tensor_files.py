"""Files that hold only tensors."""

import itertools
import json

from scripts.fuzz.mutation import damage, mutate_json, mutate_text, rounds, saved_text
from scripts.fuzz.targets import target, try_files
from tests.support import FIXTURES


def mutated_json(rng, value, words=()):
    if rng.random() < 0.15:
        return mutate_text(rng, json.dumps(value), words)
    for _ in rounds(rng):
        value = mutate_json(rng, value, words)
    return json.dumps(value)


def _safetensors_file(header, data):
    return len(header).to_bytes(8, "little") + header + data


def _safetensors_pairs():
    """Headers of two of the fixture's tensors, each with its data."""
    file = (FIXTURES / "safetensors/model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    entries = [(name, entry) for name, entry in json.loads(file[8:start]).items() if name != "__metadata__"]
    for pair in itertools.pairwise(entries):
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for name, entry in pair:
            first, last = entry["data_offsets"]
            header[name] = entry | {"data_offsets": [len(data), len(data) + last - first]}
            data += file[start + first : start + last]
        yield header, data


@target
def safetensors():
    seeds = list(_safetensors_pairs())
    words = ("F4", "F6_E2M3", "F8_E8M0", "C64", "BOOL", "U8", "I64", "shape", "dtype", "__metadata__")

    def attempt(rng, folder):
        header, data = rng.choice(seeds)
        if rng.random() < 0.2:
            file = damage(rng, _safetensors_file(json.dumps(header).encode(), data))
        else:
            file = _safetensors_file(mutated_json(rng, header, words).encode(errors="surrogatepass"), data)
        return try_files(rng, folder, {"m.safetensors": file})

    return attempt


@target
def safetensors_index():
    header, data = next(_safetensors_pairs())
    shard = _safetensors_file(json.dumps(header).encode(), data)
    names = dict.fromkeys(list(header)[1:], "a.safetensors")
    index = {"metadata": {"total_size": len(data)}, "weight_map": names}
    words = ("a.safetensors", "b.safetensors", "m.safetensors.index.json", "weight_map", *names)

    def attempt(rng, folder):
        text = saved_text(rng, mutated_json(rng, index, words))
        return try_files(rng, folder, {"m.safetensors.index.json": text, "a.safetensors": shard})

    return attempt
