"""A sample of TensorFlow's answers to the cases of scripts/tf_differential."""

import pytest

from scripts.tf_differential.comparison import RECORDINGS, difference, read_recording


@pytest.mark.parametrize("family", sorted(path.name.split(".")[0] for path in RECORDINGS.glob("*.json.gz")))
def test_ops_give_tensorflows_answers(family, device, tmp_path):
    faults = {
        (case["op"], case["seed"]): difference(case, device, tmp_path) for case in read_recording(family)
    }
    assert faults
    assert {case: fault for case, fault in faults.items() if fault} == {}
