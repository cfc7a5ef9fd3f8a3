"""Write `fixtures/jax/`: one training state as Orbax, Flax and `pickle` save it.

Needs jax, flax, optax and orbax-checkpoint:  python scripts/make_jax_fixtures.py
"""

import os
import pickle
import shutil
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import serialization

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "jax"


def training_state(step: int) -> dict:
    random = np.random.default_rng(step)
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    by_both_axes = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x", "y"))
    params = {
        "kernel": jax.device_put(random.normal(size=(48, 32)).astype("float32"), by_both_axes),
        "bias": jax.numpy.asarray(random.normal(size=32), "bfloat16"),
    }
    slots = optax.sgd(0.1, 0.9).init({"bias": params["bias"]})
    return {"params": params, "opt_state": slots, "step": np.array(step, "int32")}


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    state = training_state(10)
    with ocp.CheckpointManager(FOLDER / "run") as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.StandardSave(training_state(step)))
    for name, options in {"zarr": {"use_ocdbt": False}, "zarr3": {"use_zarr3": True}}.items():
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(FOLDER / name, state)
    items = {name: ocp.args.StandardSave(state[name]) for name in ("params", "opt_state")}
    together = ocp.args.Composite(**items, config=ocp.args.JsonSave({"width": 32}))
    ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(FOLDER / "items", together)
    for marker in FOLDER.rglob("commit_success.txt"):  # Its text is the absolute path.
        marker.write_text("")

    serialization.MAX_CHUNK_SIZE = 2500
    (FOLDER / "state.msgpack").write_bytes(serialization.to_bytes(state))
    (FOLDER / "state.pkl").write_bytes(pickle.dumps(state))
    leaves = jax.tree_util.tree_flatten_with_path(state)[0]
    named = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    np.savez(FOLDER / "whole.npz", **{name: np.asarray(leaf, "float32") for name, leaf in named.items()})


if __name__ == "__main__":
    main()
