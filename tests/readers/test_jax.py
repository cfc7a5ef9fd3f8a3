"""One training state, as Orbax, Flax and `pickle` save it."""

import pickle
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import ckptscope
from ckptscope.errors import AccessError, CkptscopeError, UnsupportedError
from tests.support import FIXTURES, copy_of, run_json

JAX = FIXTURES / "jax"
WHOLE = dict(np.load(JAX / "whole.npz"))
SAVES = {
    **dict.fromkeys(["run", "run/10", "run/10/default/_METADATA", "zarr", "zarr/params.kernel/0.0"], "orbax"),
    "zarr3": "orbax",
    "items": "orbax",
    "state.msgpack": "flax",
    "state.pkl": "pickle",
}


@pytest.mark.parametrize("save", SAVES)
def test_each_has_the_values_and_counts_only_the_parameters(save, capsys):
    listing, model = run_json(capsys, "inspect", JAX / save), ckptscope.open(JAX / save)
    assert (listing["format"], listing["parameters"]) == (SAVES[save], 48 * 32 + 32)
    assert model.tensors["params.bias"].dtype.name == "bfloat16"
    for name in ("params.kernel", "params.bias"):
        tensor = pickle.loads(pickle.dumps(model.tensors[name]))
        assert np.array_equal(tensor.numpy().astype("f4"), WHOLE[name])
        assert np.array_equal(tensor[20:30].astype("f4"), WHOLE[name][20:30])


def test_a_run_has_a_timeline_and_opens_as_its_last_finished_step(tmp_path):
    run = copy_of("jax", tmp_path) / "run"
    shutil.copytree(run / "9", run / "11.orbax-checkpoint-tmp-0")
    assert (ckptscope.open(run).step, ckptscope.timeline(run)["steps"]) == (10, [9, 10])


@pytest.mark.parametrize("lost", ["0.1", ".zarray"])
def test_a_lost_chunk_is_not_read_as_zeros(lost, tmp_path):
    folder = copy_of("jax", tmp_path) / "zarr"
    (folder / "params.kernel" / lost).unlink()
    findings = ckptscope.check(folder)["findings"]
    assert [each["tensor"] for each in findings if each["kind"] == "lost"] == ["params.kernel"]


def test_a_link_out_of_an_orbax_folder_is_refused(tmp_path):
    chunk = copy_of("jax", tmp_path) / "zarr/params.kernel/0.0"
    chunk.symlink_to(chunk.rename(tmp_path / "elsewhere"))
    with pytest.raises(AccessError, match="outside"):
        ckptscope.open(chunk.parent.parent)


def test_orbax_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(UnsupportedError, match=r"\[orbax\]"):
        ckptscope.open(JAX / "zarr")


@pytest.mark.parametrize("name", ["state.msgpack", "state.pkl"])
def test_a_cut_file_is_called_so(name, tmp_path):
    (tmp_path / name).write_bytes((JAX / name).read_bytes()[:-1000])
    try:
        said = ckptscope.open(tmp_path / name).problems[0].message
    except CkptscopeError as error:
        said = str(error)
    assert "cut short" in said


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_of_any_protocol_has_arrays_of_every_size_and_order(protocol, tmp_path):
    cube = np.arange(24.0).reshape(2, 3, 4)
    arrays = {"scalar": np.array(3), "f": np.asfortranarray(cube), "turned": cube.transpose(1, 0, 2)}
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(arrays | {"rate": np.float32(0.5)}, protocol))
    model = ckptscope.open(tmp_path / "m.pkl")
    assert (set(model.tensors), model.metadata) == (set(arrays), {"rate": 0.5})
    assert all(np.array_equal(model.tensors[name].numpy(), want) for name, want in arrays.items())


def test_a_pickles_large_arrays_stay_in_the_file(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps({"w": np.ones(1 << 22)}))
    ckptscope.open(JAX / "state.pkl")
    tracemalloc.start()
    model = ckptscope.open(tmp_path / "m.pkl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 22 and model.tensors["w"][-1] == 1
