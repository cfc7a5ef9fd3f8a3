import numpy as np
import pytest

from ckptscope.analysis.values.selection import select
from ckptscope.errors import BadIndexError, UnknownNameError
from ckptscope.model import Model, Tensor, TensorMap

W = np.arange(4 * 5 * 6).reshape(4, 5, 6)
MODEL = Model("m", "test", TensorMap([Tensor.from_array("w", W), Tensor.from_array("w[0]", [7, 8])]))
INDICES = {
    "1": 1,
    ":": np.s_[:],
    "-1, 2, -3": (-1, 2, -3),
    "1:3, ::2": np.s_[1:3, ::2],
    "..., -1": np.s_[..., -1],
    "::-1, None, ..., 4:0:-2": np.s_[::-1, None, ..., 4:0:-2],
    "[0, 3], 1": np.s_[[0, 3], 1],
    "2:2": np.s_[2:2],
}


@pytest.mark.parametrize("text", INDICES)
def test_an_index_selects_what_numpy_does(text):
    part, want = select(MODEL, f"w:0[{text}]").tensor, W[INDICES[text]]
    assert (part.name, part.shape) == (f"w[{text}]", want.shape)
    assert [x for block in part.blocks(7) for x in block.tolist()] == want.reshape(-1).tolist()


def test_a_stored_name_with_brackets_wins_and_can_be_indexed():
    assert select(MODEL, "w[0]").tensor.numpy().tolist() == [7, 8]
    assert select(MODEL, "w[0][1]").tensor.numpy().tolist() == 8


@pytest.mark.parametrize(
    "text", ["", "9", "1.5", "a", "print(1)", "1,2,3,4", "::0", "(" * 500, "'x'", "{[]}"]
)
def test_a_bad_index_is_an_error_and_is_never_evaluated(text, capsys):
    with pytest.raises(BadIndexError):
        select(MODEL, f"w[{text}]")
    assert not capsys.readouterr().out


def test_an_unknown_name_is_reported_without_its_index():
    with pytest.raises(UnknownNameError, match="no tensor named 'ww'"):
        select(MODEL, "ww[0]")
