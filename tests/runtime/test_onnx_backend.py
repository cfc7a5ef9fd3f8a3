import numpy as np
import onnx
import pytest
from onnx import helper

from ckptscope import CkptscopeError
from ckptscope.runtime import onnx_backend

MODEL = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
    main (float[2] x, float[2] w) => (float[2] sum, float[2] product) <float[2] w = {2, 3}> {
        sum = Add(x, w)  product = Mul(x, w)
    }""")
X = np.float32([1, 10])


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_inputs_come_alone_in_order_or_by_name(inputs):
    outputs = onnx_backend.prepare(MODEL, "CPU").run(inputs)
    assert (outputs[0].tolist(), outputs["product"].tolist()) == ([3, 13], [2, 30])


def test_an_input_with_a_default_may_be_given():
    assert onnx_backend.run_model(MODEL, [X, X])[0].tolist() == [2, 20]


def test_wrong_number_of_inputs_names_those_needed():
    with pytest.raises(CkptscopeError, match="one value for each of: 'x'"):
        onnx_backend.run_model(MODEL, [])


def test_run_node_takes_an_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2))
    assert onnx_backend.run_node(node, [x])[0].ravel().tolist() == [0.5] * 4
    assert onnx_backend.run_node(node, [x], opset_version=11)[0].ravel().tolist() == [0.25] * 4


def test_run_node_takes_sequences_and_gives_text():
    node = helper.make_node("SequenceAt", ["s", "i"], ["y"])
    assert onnx_backend.run_node(node, [[np.array(["a"]), np.array(["é"])], np.array(1)])[0].tolist() == ["é"]


def test_supports_the_cpu_and_no_unknown_device():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
