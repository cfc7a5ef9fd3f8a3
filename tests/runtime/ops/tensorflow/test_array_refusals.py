"""What TensorFlow's array ops refuse, where numpy would wrap, broadcast or clamp into a plausible value.

TensorFlow rejects most of these as the graph is built, so its recorded answers cannot cover them.
"""

import numpy as np
import pytest

from ckptscope import CkptscopeError
from tests.runtime.graphs import run_tf_op

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("AddN", [X, X[0]], {}, "same shape"),
        ("Select", [[True, False, True], X, X], {}, "one value for each row"),
        ("Pow", [2, -1], {}, "negative powers"),
        ("FloorDiv", [1, 0], {}, "division by zero"),
        ("Range", [3, 0, 1], {}, "do not lead from 3 to 0"),
        ("Fill", [[-1], 0], {}, "cannot be negative"),
        ("Transpose", [X, [0]], {}, "does not fit rank 2"),
        ("Pack", [X, X[:1]], {}, "same shape"),
        ("Unpack", [X], {"num": 1}, "must have size 1"),
        ("Split", [1, X], {"num_split": 2}, "2 equal parts"),
        ("Slice", [X, [0, 1], [2, 3]], {}, "no slice from 1 to 4"),
        ("StridedSlice", [X, [2], [3], [1]], {"shrink_axis_mask": 1}, "out of bounds"),
        ("StridedSliceGrad", [[2, 3], [0], [2], [1], X[0]], {}, "the slice's shape"),
        ("Pad", [X, [[0, -1], [0, 0]]], {}, "cannot be negative"),
        ("MirrorPad", [X, [[2, 0], [0, 0]]], {"mode": "REFLECT"}, "too little to mirror"),
        ("GatherV2", [X, [-1], 0], {}, r"index -1 is not in \[0, 2\)"),
        ("SegmentSum", [X, [1, 0]], {}, "not in order"),
        ("UnsortedSegmentSum", [X, [0, 2], 2], {}, "index 2 is not in"),
        ("Sum", [X, [2]], {}, "axis 2 is out of range"),
        ("TopKV2", [X, 4], {}, "k is 4"),
        ("MatMul", [X[None], X.T], {}, "must be matrices"),
        ("BatchMatMul", [X[None], X.T], {}, "same batch axes"),
        ("MatrixInverse", [np.zeros((2, 2))], {}, "Singular"),
    ],
)
def test_refused(op, inputs, attributes, message, device):
    with pytest.raises(CkptscopeError, match=message):
        run_tf_op(op, *inputs, device=device, **attributes)
