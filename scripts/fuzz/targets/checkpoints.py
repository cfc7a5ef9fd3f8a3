"""TensorFlow's checkpoints and event files, with their checksums put right after each change."""

import io
import struct
from contextlib import suppress

import cramjam

import ckptscope
from ckptscope.errors import CkptscopeError
from ckptscope.model import Tensor
from ckptscope.readers.common.wire import encode_varint
from ckptscope.readers.locating.locate import locate
from ckptscope.readers.tensorboard import EventFile
from ckptscope.readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.readers.tensorflow.table import FOOTER_NBYTES, MAGIC, read_blocks
from ckptscope.sources import MemorySource
from ckptscope.sources.checksum import Crc
from ckptscope.writers.tensorflow.bundle import DATA_SUFFIX, write_bundle
from ckptscope.writers.tensorflow.table import mask, write_table
from scripts import FIXTURES
from scripts.fuzz.messages import Mutator, nested
from scripts.fuzz.mutation import damage, mutate_bytes, mutate_text, saved_text
from scripts.fuzz.targets import chooser, put, target, try_files


def _entries(path):
    return {
        key: value for block in read_blocks(MemorySource(path.read_bytes())) for key, value in block.entries()
    }


def _table(entries):
    file = io.BytesIO()
    write_table(file, entries)
    return file.getvalue()


def _masked_crc(data):
    return mask(Crc.CASTAGNOLI.of(data)).to_bytes(4, "little")


def _keys_of(name, entries):
    """A tensor's own key, and those of its parts."""
    return [key for key in entries if key == name or key.startswith(b"\0" + name + b"\0\1")]


def _mutate_entry(rng, entries, mutator):
    entries = dict(entries)
    key = rng.choice(list(entries))
    if rng.random() < 0.1:
        entries[mutate_bytes(rng, key)] = entries.pop(key)
    else:
        entries[key] = mutator.mutate(rng, entries[key])
    return entries


@target
def table():
    whole = _table(_entries(FIXTURES / "cut-shard/model.ckpt.index"))
    (first,) = read_blocks(MemorySource(whole))
    block, keys = first.span.read(), [key for key, _ in first.entries()]

    def sealed(rng, content):
        content = damage(rng, content) if rng.random() < 0.5 else content
        if rng.random() < 0.3:
            packed = bytes(cramjam.snappy.compress_raw(content))
            content = (damage(rng, packed) if rng.random() < 0.4 else packed) + b"\1"
        else:
            content += b"\0"
        return content + _masked_crc(content)

    def attempt(rng, folder):
        data = sealed(rng, block)
        handle = b"\0" + encode_varint(len(data) - 5)
        index = sealed(rng, bytes([0, 1, len(handle)]) + b"z" + handle + struct.pack("<II", 0, 1))
        footer = (b"\0\0" + encode_varint(len(data)) + encode_varint(len(index) - 5)).ljust(
            FOOTER_NBYTES - 8, b"\0"
        )
        file = data + index + footer + MAGIC
        with suppress(CkptscopeError):
            for each in read_blocks(MemorySource(damage(rng, file) if rng.random() < 0.3 else file)):
                with suppress(CkptscopeError):
                    if span := each.find(rng.choice(keys)):
                        span.read()
                each.entries()
            return True
        return False

    return attempt


@target
def bundle():
    seeds = []
    for case in ("dtypes", "partitioned", "saver-renamed"):
        (index,) = (FIXTURES / case).glob("*.index")
        entries, data = _entries(index), index.with_suffix(DATA_SUFFIX).read_bytes()
        for name in entries:
            if name[:1] not in (b"", b"\0"):
                seeds.append(_repacked({key: entries[key] for key in (b"", *_keys_of(name, entries))}, data))
    mutator = Mutator(value for entries, _ in seeds for value in entries.values())
    choose = chooser(seeds, lambda seed: 100 * len(seed[0]) + len(seed[1]) // 50)

    def attempt(rng, folder):
        entries, data = choose(rng)
        if rng.random() < 0.8:
            entries = _mutate_entry(rng, entries, mutator)
        else:
            data = damage(rng, data)
            entries = _repacked(entries, data)[0] if rng.random() < 0.5 else entries
        return try_files(rng, folder, {"m.index": _table(entries), f"m{DATA_SUFFIX}": data})

    return attempt


def _repacked(entries, data):
    """The entries, and a shard that holds only their bytes. Those that are numbers get a fresh checksum."""
    repacked, shard = dict(entries), b""
    for key in filter(None, entries):
        entry = message_class("BundleEntryProto").FromString(entries[key])
        stored = data[entry.offset : entry.offset + entry.size]
        entry.offset = len(shard)
        if entry.dtype != 7 and stored:
            entry.crc32c = mask(Crc.CASTAGNOLI.of(stored))
        repacked[key], shard = entry.SerializeToString(), shard + stored
    return repacked, shard


@target
def checkpoint_v1():
    seeds = []
    for path in (FIXTURES / "dtypes-v1/dtypes.ckpt", *sorted(FIXTURES.glob("v1-sharded/*-of-*"))):
        entries = _entries(path)
        for listed in message_class("SavedTensorSlices").FromString(entries[b""]).meta.tensor:
            header = nested(1, nested(1, listed.SerializeToString()))
            seeds.append(
                {b"": header} | {key: entries[key] for key in _keys_of(listed.name.encode(), entries)}
            )
    seeds = [seed for seed in seeds if sum(map(len, seed.values())) < 4000]
    mutator = Mutator(value for seed in seeds for value in seed.values())

    def attempt(rng, folder):
        data = _table(_mutate_entry(rng, rng.choice(seeds), mutator))
        return try_files(rng, folder, {"m.ckpt": damage(rng, data) if rng.random() < 0.1 else data})

    return attempt


def _object_graphs():
    """Small object graphs, each with the keys of its tensors, cut down to a few of the real objects."""
    for case in ("tf2-events-run", "tf2-object", "tf2-keras3-object"):
        with ckptscope.open(FIXTURES / case) as model:
            graph = message_class("TrackableObjectGraph").FromString(
                model.tensors[OBJECT_GRAPH_KEY].numpy().item()
            )
        for holder in graph.nodes:
            for slot in holder.slot_variables[:4]:
                small = type(graph)()
                small.nodes.add().children.add(node_id=1, local_name="optimizer")
                small.nodes[0].children.add(node_id=2, local_name="kernel")
                small.nodes.add().slot_variables.add(
                    original_variable_node_id=2, slot_name=slot.slot_name, slot_variable_node_id=3
                )
                small.nodes.extend(
                    graph.nodes[at] for at in (slot.original_variable_node_id, slot.slot_variable_node_id)
                )
                yield small
            leaves = [child for child in holder.children if graph.nodes[child.node_id].attributes][:2]
            if leaves:
                small = type(graph)()
                small.nodes.add().children.add(
                    node_id=1, local_name=("optimizer", "model")[len(holder.children) % 2]
                )
                small.nodes.add()
                for child in leaves:
                    small.nodes[1].children.add(node_id=len(small.nodes), local_name=child.local_name)
                    small.nodes.append(graph.nodes[child.node_id])
                yield small


@target
def object_graph():
    seeds = [
        (
            graph.SerializeToString(),
            [Tensor.from_array(a.checkpoint_key, 1.0) for n in graph.nodes for a in n.attributes],
        )
        for graph in _object_graphs()
    ]
    mutator = Mutator(graph for graph, _ in seeds)

    def attempt(rng, folder):
        graph, tensors = rng.choice(seeds)
        stored = Tensor.from_array(
            OBJECT_GRAPH_KEY, mutator.mutate(rng, graph) + b"\x78\1"
        )  # numpy drops final zeros.
        data, index = io.BytesIO(), io.BytesIO()
        write_bundle(data, index, [stored, *tensors], lambda tensor: [tensor.storage.values])
        return try_files(rng, folder, {"m.index": index.getvalue(), f"m{DATA_SUFFIX}": data.getvalue()})

    return attempt


@target
def state_file():
    seeds = [
        (FIXTURES / case / "checkpoint").read_text() for case in ("saver-v1v2", "tf2-object", "v1-sharded")
    ]
    seeds.append('model_checkpoint_path: "C:\\\\runs\\\\\\346\\250\\241/model.ckpt"\n')
    words = ("model.ckpt", "\\377", "\\U0001", "\\N{", "\\x", "\\\\", "-?????-of-00002", "C:", "~")

    def attempt(rng, folder):
        if not (folder / "model.ckpt.index").exists():
            put(folder, {"model.ckpt.index": b"", f"model.ckpt{DATA_SUFFIX}": b""})
        put(folder, {"checkpoint": saved_text(rng, mutate_text(rng, rng.choice(seeds), words))})
        with suppress(CkptscopeError):
            return bool(locate(folder / "checkpoint" if rng.random() < 0.5 else folder))
        return False

    return attempt


def _records(data):
    at = 0
    while at < len(data):
        nbytes = int.from_bytes(data[at : at + 8], "little")
        yield data[at + 12 : at + 12 + nbytes]
        at += nbytes + 16


@target
def events():
    from ckptscope.sources import location_of

    files = sorted([*FIXTURES.glob("tf2-events-run/*/*tfevents*"), *FIXTURES.glob("diverged-run/*tfevents*")])
    seeds = [record for file in files for record in _records(file.read_bytes()) if len(record) < 500]
    mutator = Mutator(seeds)

    def framed(rng, record):
        length = len(record).to_bytes(8, "little")
        length = mutate_bytes(rng, length) if rng.random() < 0.03 else length
        return length + _masked_crc(length) + record + _masked_crc(record)

    def attempt(rng, folder):
        data = b"".join(framed(rng, mutator.mutate(rng, seed)) for seed in rng.choices(seeds, k=2))
        put(folder, {"events.out.tfevents.1": damage(rng, data) if rng.random() < 0.2 else data})
        file = EventFile(location_of(str(folder / "events.out.tfevents.1")))
        assert all(isinstance(scalar.value, float) for scalar in file.new_scalars())
        return not file.problems

    return attempt


@target
def training_logs():
    from ckptscope.readers.training_logs import Logs
    from ckptscope.sources import location_of

    state = min(FIXTURES.glob("verdicts/timeline-trainer-diverged/**/trainer_state.json")).read_bytes()
    seeds = {"trainer_state.json": state, "metrics.csv": b"epoch,step,loss,val_loss\n0,1,2.5,\n0,2,,nan\n"}

    def attempt(rng, folder):
        put(folder, {name: mutate_bytes(rng, data) for name, data in seeds.items()})
        scalars = Logs(location_of(str(folder))).scalars()
        assert all(type(value) is float for series in scalars.values() for _, value in series)
        return bool(scalars)

    return attempt
