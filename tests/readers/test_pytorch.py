import pickle
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import pytest

import ckptscope
from ckptscope.analysis.inspect.entries import Totals, entries_of
from ckptscope.errors import CorruptFileError, LimitError
from ckptscope.model import Quantization, Role
from ckptscope.readers.pytorch import opcodes
from tests.support import expected, path_of, sha256

_STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI2\ntQ"


def view(offset=0, shape=b"I2\n", strides=b"I1\n"):
    """The opcodes of a tensor on the two floats of storage 0."""
    return b"ctorch._utils\n_rebuild_tensor\n(%bI%d\n(%bt(%bttR" % (_STORAGE, offset, shape, strides)


def opened(folder, opcodes):
    with zipfile.ZipFile(folder / "m.pt", "w") as file:
        file.writestr("m/data.pkl", opcodes)
        file.writestr("m/data/0", b"\0\0\x80\x3f\0\0\0\x40")
    return ckptscope.open(folder / "m.pt")


def test_plain_values_are_metadata():
    model = ckptscope.open(path_of("torch-training"))
    assert expected("torch-training")["truth"]["values"].items() <= model.metadata.items()
    assert ckptscope.open(path_of("torch-whole-module")).metadata == expected("torch-whole-module")["truth"]


def test_tied_tensors_count_once():
    model = ckptscope.open(path_of("torch-training"))
    assert model.usage["model.decoder.weight"].tied_to == "model.embed.weight"
    own = [entry for entry in entries_of(model) if entry.name.startswith("model.")]
    assert Totals.of(own).parameters == 20 * 8 + 8 * 8 + 8


def test_optimizer_state_has_its_owner_where_that_is_certain():
    model = ckptscope.open(path_of("torch-lightning"))
    usage = [model.usage[f"optimizer_states.0.state.{number}.exp_avg"] for number in range(6)]
    assert {each.role for each in usage} == {Role.OPTIMIZER}
    assert [each.owner for each in usage] == expected("torch-lightning")["truth"]["owners"]
    assert model.role("callbacks.ModelCheckpoint.best_model_score") is Role.OTHER
    assert (model.step, model.metadata["epoch"]) == (70, 2)
    assert model.metadata["hyper_parameters"] == {"width": 4, "tags": ["a"], "device": "torch.device('cpu')"}


def test_quantization_and_small_arrays():
    model = ckptscope.open(path_of("torch-varieties"))
    assert model.usage["per_tensor"].quantization == Quantization((0.125,), (3,))
    assert model.usage["per_channel"].quantization == Quantization((0.5, 0.25, 0.125, 1), (0, 1, 2, 3), 0)
    assert model.metadata == {"mean": [0.5, 0.25]}


def test_zero_crcs_mean_no_checksum(tmp_path):
    data = Path(path_of("torch-state-dict")).read_bytes()
    with zipfile.ZipFile(path_of("torch-state-dict")) as file:
        for member in file.infolist():
            data = data.replace(member.CRC.to_bytes(4, "little"), bytes(4))
    (tmp_path / "m.pt").write_bytes(data)
    tensor = ckptscope.open(tmp_path / "m.pt").tensors["classifier.weight"]
    assert not tensor.storage.has_checksum
    assert sha256(tensor.numpy()) == expected("torch-state-dict")["tensors"]["classifier.weight"]["sha256"]


def test_nothing_is_imported_or_called(tmp_path):
    made = tmp_path / "made"
    model = opened(tmp_path, b"(cos\nmkdir\n(V%b\ntRcthis\ns\nl." % made.as_posix().encode())
    assert model.metadata == {"value": [f"os.mkdir({made.as_posix()!r})", "this.s"]}
    assert not made.exists()
    assert "this" not in sys.modules


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_decodes(protocol, tmp_path):
    saved = OrderedDict(a=[1, -(2**70), 2.5, None, True], b={"é": (1, "x"), 3: b"yz"}, c=frozenset([7]))
    want = {"a": saved["a"], "b": {"é": [1, "x"], "3": "yz"}, "c": [7]}
    assert opened(tmp_path, pickle.dumps(saved, protocol)).metadata == want


def test_python_2_strings_and_ordered_dicts(tmp_path):
    model = opened(tmp_path, b"ccollections\nOrderedDict\n(((U\x02\xc3\xa9%blltR." % view())
    assert model.tensors["é"].numpy().tolist() == [1, 2]


def test_cycles_and_huge_memo_indices_are_harmless(tmp_path):
    model = opened(tmp_path, b"}r\xff\xff\xff\x7fVself\nj\xff\xff\xff\x7fsVw\n%bs." % view())
    assert (list(model.tensors), model.metadata) == (["w"], {"self": "<cycle>"})


def test_exponential_sharing_is_refused(tmp_path):
    with pytest.raises(LimitError, match="unfolded contents"):
        opened(tmp_path, view() + b"2\x86" * 60 + b".")


def test_shared_plain_values_do_not_cost_a_file_its_tensors(tmp_path):
    model = opened(tmp_path, b"}Vlog\nN" + b"2\x86" * 60 + b"sVw\n%bs." % view())
    assert model.tensors["w"].numpy().tolist() == [1, 2]
    assert "<the same as log." in repr(model.metadata)


def test_long_lists_of_numbers_are_read_in_runs(tmp_path):
    lists = {
        "loss": [n / 7 for n in range(30_000)],
        "steps": [*range(-300, 70_000, 7)],
        "mixed": [1, 2.5, "x"] * 9,
    }
    assert opened(tmp_path, pickle.dumps(lists, 2)).metadata == lists


@pytest.mark.parametrize("piece", [b"N0", b"X\x02\0\0\0hi0", b"(K\x011", b"ca\nb\n0"])
def test_too_long_a_pickle_is_refused_before_it_is_built(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(opcodes, "_BEFORE_COUNTING", 10)
    monkeypatch.setattr(opcodes, "MAX_PICKLE_STEPS", 3100)
    assert opened(tmp_path, piece * 1000 + b"K\x07.").metadata == {"value": 7}
    with pytest.raises(LimitError, match="opcodes"):
        opened(tmp_path, piece * 10 + b"000" + piece * 2000 + b"N.")  # The pops would fail.


def test_deep_nesting_is_left_out_even_as_a_key(tmp_path):
    deep = b"N" + b"\x85" * 20_000
    model = opened(tmp_path, b"}%b%bs." % (deep, deep))
    assert "nested over 64 deep" in model.problems[0].message


def test_names_that_collide_are_kept_apart(tmp_path):
    model = opened(tmp_path, b"(I1\n%bV1\n%bd." % (view(0, b"I1\n"), view(1, b"I1\n")))
    assert [tensor.numpy().tolist() for tensor in model.tensors.values()] == [[1], [2]]


def test_a_view_must_stay_inside_its_storage(tmp_path):
    with pytest.raises(CorruptFileError, match="reaches element 3 of a storage of 2"):
        opened(tmp_path, view(offset=1) + b".")


def test_a_view_past_the_limit_costs_only_itself(tmp_path):
    model = opened(tmp_path, b"(%b%bl." % (view(shape=b"I1099511627776\n", strides=b"I0\n"), view()))
    assert model.tensors["1"].numpy().tolist() == [1, 2]
    with pytest.raises(LimitError, match="expanded size"):
        model.tensors["0"].numpy()


def test_a_scripted_recurrent_layer_lists_its_weights_once():
    model = ckptscope.open(path_of("torch-scripted-lstm"))
    assert sorted(model.tensors) == sorted(expected("torch-scripted-lstm")["tensors"])


def test_the_oldest_tensors_have_their_layout_as_their_state(tmp_path):
    model = opened(tmp_path, b"ctorch\nFloatTensor\n)R(%bI0\n(I2\nI1\nt(I1\nI1\nttb." % _STORAGE)
    assert model.tensors["tensor"].numpy().tolist() == [[1], [2]]


def test_an_old_tensor_of_rank_0_without_elements_is_empty(tmp_path):
    model = opened(tmp_path, view(shape=b"", strides=b"").replace(b"cpu\nI2", b"cpu\nI0") + b".")
    assert model.tensors["tensor"].numpy().shape == (0,)


def test_a_project_with_its_own_data_pkl_is_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "project.zip", "w") as file:
        file.writestr("project/data.pkl", pickle.dumps(["words"]))
        file.write(path_of("torch-legacy"), "project/model.pth")
    assert set(ckptscope.open(tmp_path / "project.zip").tensors) == set(expected("torch-legacy")["tensors"])
