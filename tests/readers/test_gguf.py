import pytest

import ckptscope
from ckptscope.errors import UnsupportedError
from ckptscope.model import Role
from tests.support import copy_of, expected, path_of, sha256


def test_metadata_of_every_type():
    assert ckptscope.open(path_of("gguf")).metadata == expected("gguf")["truth"]["metadata"]


def test_statistics_are_of_the_dequantized_values():
    tensor = ckptscope.open(path_of("gguf")).tensors["output.weight"]
    assert ckptscope.stats(tensor).mean == pytest.approx(tensor.numpy().mean(dtype="float64"))


def test_any_part_of_a_split_model_opens_all_of_it():
    model = ckptscope.open(path_of("gguf-split"))
    assert (model.metadata["general.architecture"], model.problems) == ("llama", ())
    for name, want in expected("gguf-split")["truth"].items():
        assert sha256(model.tensors[name].numpy()) == want


def test_other_types_are_listed_as_parameters_and_refuse_to_be_read():
    model = ckptscope.open(path_of("gguf-split"))
    tensor = model.tensors["listed"]
    assert (tensor.shape, tensor.nbytes, model.role("listed")) == ((2, 128), 36, Role.PARAMETER)
    with pytest.raises(UnsupportedError, match="Q1_0"):
        tensor.numpy()


def test_a_part_that_is_alone_says_so(tmp_path):
    folder = copy_of("gguf-split", tmp_path)
    (folder / "model-00002-of-00002.gguf").rename(folder / "renamed.gguf")
    assert (
        "model-00002-of-00002.gguf"
        in ckptscope.open(folder / "model-00001-of-00002.gguf").problems[0].message
    )
    assert "one of the 2 parts" in ckptscope.open(folder / "renamed.gguf").problems[0].message
