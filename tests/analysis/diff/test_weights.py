import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.analysis.diff.pairs import Status
from ckptscope.analysis.diff.weights import diff_weights
from ckptscope.analysis.scan.scanner import Scanner
from ckptscope.errors import ChecksumError
from ckptscope.model.storage import strided
from tests.analysis.diff.edits import PAIR, TRUTH, Edited, folded_pair, model_of, normal, onnx_model
from tests.support import FIXTURES, copy_of, expected, path_of


def auto(a, b, **options):
    a, b = (model_of(each) if isinstance(each, dict) else each for each in (a, b))
    return diff_weights(a, b, pairing="auto", **options)


def mapping(diff):
    return {pair.a.name: pair.b.name for pair in diff.pairs}


def unequal(diff):
    return {pair.a.name: pair.status for pair in diff.pairs if not pair.equal}


@pytest.fixture(scope="module")
def checkpoint():
    return ckptscope.open(PAIR)


@pytest.mark.parametrize("pairing", ["name", "auto"])
@pytest.mark.parametrize(
    "case", ["dtypes", "onnx-dtypes", "onnx-control-flow", "onnx-lstm", "savedmodel-tf2"]
)
def test_a_model_equals_itself(case, pairing):
    diff = diff_weights(ckptscope.open(path_of(case)), ckptscope.open(path_of(case)), pairing=pairing)
    assert diff.equal
    assert len(diff.pairs) == len(diff.a.tensors)
    assert all(pair.a.name == pair.b.name for pair in diff.pairs)


def test_a_conversion_with_numbers_for_names_pairs_as_the_converter_did(checkpoint, tmp_path):
    edited = Edited()
    diff = auto(checkpoint, edited.open(tmp_path))
    assert diff.equal
    assert {pair.a.name: (pair.b.name, list(pair.permutation)) for pair in diff.pairs} == {
        name: (edited.names[to["onnx"]], to["permutation"]) for name, to in TRUTH["weights"].items()
    }
    assert {item.entry.name for item in diff.only_a} == set(TRUTH["not_in_onnx"])


def test_a_checkpoint_pairs_with_its_pytorch_port(checkpoint):
    diff = auto(checkpoint, ckptscope.open(FIXTURES / "torch-port" / "model.pt"))
    found = {pair.a.name: (pair.b.name, pair.permutation) for pair in diff.pairs}
    assert diff.equal
    assert found.keys() == TRUTH["weights"].keys()
    assert found["conv2/kernel"] == ("5.weight", (3, 2, 0, 1))
    assert found["fc2/kernel"] == ("10.weight", (1, 0))
    assert found["bn1/moving_variance"] == ("2.running_var", (0,))


def test_a_square_matrix_must_lie_as_its_op_expects(checkpoint, tmp_path):
    assert unequal(auto(checkpoint, ckptscope.open(PAIR / "bad-weight.onnx"))) == {"fc2/kernel": "transposed"}
    edited = Edited(PAIR / "bad-weight.onnx")
    edited.set("fc2/MatMul:0", "Gemm", transB=1)
    assert auto(checkpoint, edited.open(tmp_path)).equal


def test_with_no_graph_a_square_matrix_must_lie_as_the_others_do():
    a = {"up": normal(4, 8), "square": normal(8, 8), "down": normal(8, 3)}
    assert unequal(auto(a, {"0": a["up"].T, "1": a["square"], "2": a["down"].T})) == {"square": "transposed"}


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda w: w + normal(20, 20) / 100, Status.CHANGED),
        (lambda w: w * 50, Status.CHANGED),
        (lambda w: normal(20, 20), Status.CHANGED),
        (lambda w: w[::-1], Status.REORDERED),
        (lambda w: w.astype(np.float16), Status.ROUNDED),
        (lambda w: np.where(np.eye(20, dtype=bool), np.nan, w), Status.NON_FINITE),
    ],
)
def test_an_altered_tensor_is_still_paired(checkpoint, tmp_path, change, status):
    edited = Edited()
    edited.weight("fc2/MatMul:0", 1, change)
    diff = auto(checkpoint, edited.open(tmp_path))
    assert unequal(diff) == {"fc2/kernel": status}
    assert mapping(diff)["fc2/kernel"] == edited.names["fc2/kernel/read:0"]


@pytest.mark.parametrize(
    ("one", "other", "names"),
    [
        (("fc1/BiasAdd:0", 1), ("fc2/BiasAdd:0", 1), {"fc1/bias", "fc2/bias"}),
        (("bn1/FusedBatchNormV3:0", 1), ("bn1/FusedBatchNormV3:0", 2), {"bn1/gamma", "bn1/beta"}),
    ],
)
def test_nameless_weights_in_each_others_places_are_found(checkpoint, tmp_path, one, other, names):
    edited = Edited()
    (x, i), (y, j) = ((edited.node(output).input, at) for output, at in (one, other))
    x[i], y[j] = y[j], x[i]
    assert unequal(auto(checkpoint, edited.open(tmp_path))) == dict.fromkeys(names, Status.MISPLACED)


def test_values_swapped_under_their_names_are_no_rename_but_a_shift_is():
    q, k = normal(8), normal(8, seed=1)
    assert unequal(auto({"q": q, "k": k}, {"q": k, "k": q})).keys() == {"q", "k"}
    assert auto({"dense/w": q, "dense_1/w": k}, {"dense_1/w": q, "dense_2/w": k}).equal


def test_zero_biases_go_with_their_kernels():
    x, y, zeros = normal(4, 6), normal(6, 6), np.zeros(6, np.float32)
    a = {"one/kernel": x, "one/bias": zeros, "two/kernel": y, "two/bias": zeros}
    diff = auto(a, {"z.weight": x.T, "z.bias": zeros, "a.weight": y.T, "a.bias": zeros})
    assert diff.equal
    assert (mapping(diff)["one/bias"], mapping(diff)["two/bias"]) == ("z.bias", "a.bias")


def test_converters_may_drop_zero_biases_and_share_equal_ones_but_not_lose_others(tmp_path):
    w, b = normal(4, 3), normal(3)
    nodes = [("MatMul", "h", "x w"), ("Add", "i", "h b"), ("Add", "j", "i b"), ("Add", "y", "j zero")]
    converted = onnx_model(tmp_path / "b.onnx", nodes, [1, 4], w=w, b=b, zero=np.zeros(3))
    assert auto({"kernel": w, "bias": b, "same": b}, converted).equal
    assert not auto({"kernel": w}, converted).equal


@pytest.mark.parametrize(
    ("epsilon", "offset", "wrong"), [(1e-3, 0, set()), (1e-5, 0, {"w", "b"}), (1e-3, 0.01, {"b"})]
)
def test_a_folded_batch_normalization_is_checked(tmp_path, epsilon, offset, wrong):
    diff = auto(*folded_pair(tmp_path, epsilon, offset))
    assert {pair.b.name: pair.status for pair in diff.pairs} == {
        name: "changed" if name in wrong else "folded" for name in "wb"
    }
    assert not any(item.matters for item in diff.only_a) and diff.faithful == (not wrong)


def test_a_thousand_alike_tensors_pair_after_fine_tuning():
    weights, order = normal(1000, 6, 6), np.random.default_rng(0).permutation(1000)
    tuned = weights + normal(1000, 6, 6, seed=1) / 20
    diff = auto({f"layer{at}/w": w for at, w in enumerate(weights)}, {str(at): tuned[at].T for at in order})
    assert mapping(diff) == {f"layer{at}/w": str(at) for at in order}
    assert {pair.permutation for pair in diff.pairs} == {(1, 0)}


def test_unrelated_tensors_are_left_unpaired():
    a, b = ({f"{n}{at}": w for at, w in enumerate(normal(20, 8, 8, seed=n))} for n in (1, 2))
    assert not auto(a, b).pairs


def test_renames_are_inferred_where_no_values_match():
    truth, folder = expected("finetuned-pair")["truth"], FIXTURES / "finetuned-pair"
    diff = auto(ckptscope.open(folder / "pretrained"), ckptscope.open(folder / "finetune"))
    assert {p.b.name: p.a.name for p in diff.pairs if p.status is not Status.SHAPE} == truth["mapping"]
    assert {p.b.name for p in diff.pairs if p.status is Status.SHAPE} == truth["shape_mismatch"].keys()
    assert {item.entry.name for item in diff.only_b} == set(truth["missing_from_checkpoint"])


def test_match_takes_a_name_from_either_side():
    a = {"fc/w": normal(3, 4), "other": normal(5)}
    diff = auto(a, {"7": a["fc/w"].T, "8": normal(6)}, match=["fc"])
    assert diff.equal
    assert mapping(diff) == {"fc/w": "7"}


@pytest.mark.parametrize(
    ("shape", "way"), [((700, 1500), (1, 0)), ((1500, 700), (1, 0)), ((3, 3, 300, 400), (3, 2, 0, 1))]
)
def test_a_large_transpose_is_measured_in_bands(tmp_path, monkeypatch, shape, way):
    monkeypatch.setattr(strided, "_PASS_NBYTES", 200_000)
    values = normal(*shape)
    other = np.ascontiguousarray(values.transpose(way))
    other.reshape(-1)[123_457] += 2
    save_file({"w": values}, tmp_path / "a.safetensors")
    save_file({"0": other}, tmp_path / "b.safetensors")
    a, b = (ckptscope.open(tmp_path / f"{name}.safetensors") for name in "ab")
    (pair,) = auto(a, b, scanner=Scanner(2)).pairs
    assert (pair.permutation, pair.distance.changed) == (way, 1)
    assert pair.distance.max_abs == pytest.approx(2)


def test_damage_is_an_error_of_its_pair_alone(checkpoint, tmp_path):
    folder = copy_of("converted-pair", tmp_path)
    data = folder / "model.ckpt-10.data-00000-of-00001"
    data.chmod(0o644)
    data.write_bytes(b"\xff" + data.read_bytes()[1:])
    diff = diff_weights(checkpoint, ckptscope.open(folder))
    assert unequal(diff) == {"bn1/beta": Status.UNREADABLE}
    assert isinstance(diff.pairs[0].error, ChecksumError)


def test_graphs_with_no_names_in_common_differ_only_where_they_were_edited(tmp_path):
    good = ckptscope.open(PAIR / "good.onnx")
    assert auto(good, Edited().open(tmp_path)).equal
    edited = Edited(PAIR / "bad-padding.onnx")
    edited.set("fc1/Relu:0", "Tanh")
    graph = auto(good, edited.open(tmp_path)).graph
    assert [(change.a.name, change.b.op, change.attributes) for change in graph.changed] == [
        ("conv2/BiasAdd", "Conv", [("pads", (0, 0, 1, 1), (1, 1, 0, 0))]),
        ("fc1/Relu", "Tanh", []),
    ]
    assert not graph.only_a + graph.only_b


def test_a_change_inside_a_subgraph_is_found(tmp_path):
    source = path_of("onnx-control-flow")
    edited = Edited(source)
    body = next(each.g for node in edited.graph.node for each in node.attribute if each.g.node)
    body.node[-1].op_type = "Mystery"
    (tmp_path / "b.onnx").write_bytes(edited.proto.SerializeToString())
    (change,) = diff_weights(ckptscope.open(source), ckptscope.open(tmp_path / "b.onnx")).graph.changed
    assert change.b.op == "Mystery"
