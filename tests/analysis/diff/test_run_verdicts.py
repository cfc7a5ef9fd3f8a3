"""Pairs on which a comparison of runs could pass without having shown anything, or fail for no fault."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import UsageError
from tests.analysis.diff.edits import normal

W, OTHER = normal(8, 6), normal(8, 6, seed=1)
LAYER = ("MatMul", "h", "x w")
MODES = [{}, {"layers": True}, {"min_sqnr": 30}]


@pytest.fixture
def model(tmp_path):
    def write(nodes, outputs="y", shape=("n", 8), inputs=(), **constants):
        """A node is its op, output, inputs and maybe attributes. The constants keep their types."""
        graph = helper.make_graph(
            [helper.make_node(op, read.split(), [out], **dict(*rest)) for op, out, read, *rest in nodes],
            "graph",
            [helper.make_tensor_value_info(*each, shape) for each in (("x", TensorProto.FLOAT), *inputs)],
            [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
            [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()],
        )
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 3)]
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(helper.make_model(graph, opset_imports=opsets), path)
        return path

    return write


@pytest.fixture
def samples(tmp_path):
    def write(rows):
        np.savez(tmp_path / "samples.npz", x=np.float32(rows))
        return tmp_path / "samples.npz"

    return write


def verdict(a, b, *feeds, **options):
    return ckptscope.diff_run(a, b, *feeds, **options)["verdict"]


@pytest.mark.parametrize("fill", [-1e9, np.finfo("f4").min])
def test_masked_logits_do_not_hide_a_fault_in_the_others(model, fill):
    nodes, mask = [LAYER, ("Add", "y", "h m")], np.float32([0, 0, 0, 0, fill, fill])
    a, b = (model(nodes, w=w, m=mask) for w in (W, OTHER))
    assert ckptscope.diff_run(a, b)["first_divergence"]["b"] == "h"
    assert verdict(a, b, min_sqnr=30) == "fail"
    rescaled = model(
        [("Mul", "t", "x s"), ("MatMul", "h", "t w"), nodes[1]], s=np.float32(3), w=W / 3, m=mask
    )
    assert [verdict(a, rescaled, **mode) for mode in MODES] == ["pass"] * 3


def test_infinities_must_be_in_the_same_places(model):
    nodes = [("Mul", "r", "x s"), ("Where", "y", "c i r")]
    constants = {"s": np.float32(np.arange(8) > 1), "i": np.float32("-inf")}
    a, b = (model(nodes, c=np.arange(8) == at, **constants) for at in (0, 1))
    assert (verdict(a, b), verdict(a, a)) == ("fail", "pass")


def test_outputs_that_are_all_infinite_show_nothing(model):
    a, b = (model([LAYER, ("Add", "y", "h i")], w=w, i=np.float32("inf")) for w in (W, OTHER))
    assert verdict(a, b, {"x": normal(2, 8)}) == "unknown"


@pytest.mark.parametrize("offset", [10**7, 2**60])
def test_integers_must_be_equal_however_large(model, offset):
    nodes = [("ArgMax", "i", "x", {"axis": 1}), ("Add", "y", "i k")]
    a, b = (model(nodes, k=np.int64(offset + step)) for step in (0, 1))
    assert (verdict(a, b), verdict(a, a)) == ("fail", "pass")


@pytest.mark.parametrize("mode", MODES)
def test_an_output_may_not_be_cut_into_other_rows(model, mode):
    shapes = [2, 4], [4, 2], [1, 2, 4]
    a, b, c = (model([("Reshape", "y", "x s")], shape=[8], s=np.int64(each)) for each in shapes)
    assert (verdict(a, b, **mode), verdict(a, c, **mode)) == ("fail", "pass")


def test_a_float8_value_does_not_excuse_a_large_error(model):
    def narrowed(w):
        casts = [("Cast", "n", "x", {"to": TensorProto.FLOAT8E5M2}), ("Cast", "t", "n", {"to": 1})]
        return model([*casts, ("MatMul", "y", "t w")], w=w)

    assert verdict(narrowed(W), narrowed(W * np.float32(1.5))) == "fail"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("items", ["r h", "h", "h r r"])
def test_a_list_must_have_the_same_items_in_the_same_order(model, items, mode):
    a, b = (
        model([LAYER, ("Relu", "r", "h"), ("SequenceConstruct", "y", each)], "h y", w=W)
        for each in ("h r", items)
    )
    assert (verdict(a, b, **mode), verdict(a, a, **mode)) == ("fail", "pass")


@pytest.mark.parametrize("mode", MODES)
def test_a_map_must_have_the_same_keys(model, mode):
    a, b = (
        model([LAYER, ("ZipMap", "y", "h", {"domain": "ai.onnx.ml", "classlabels_strings": [*keys]})], w=W)
        for keys in ("abcdef", "bacdef")
    )
    assert (verdict(a, b, **mode), verdict(a, a, **mode)) == ("fail", "pass")


def test_an_empty_output_is_not_one_with_values(model):
    a, b = (model([LAYER, ("Identity", "y", "k")], "h y", w=W, k=np.ones(n, "f4")) for n in (0, 2))
    assert [verdict(*pair) for pair in ((a, b), (b, a), (a, a))] == ["fail", "fail", "pass"]


@pytest.mark.parametrize("bounds", [{}, {"min_top1": 0.9}])
def test_strings_are_compared_on_every_sample(model, samples, bounds):
    nodes = [("ArgMax", "i", "x", {"axis": 1}), ("Gather", "y", "names i"), ("Relu", "r", "x")]
    a, b = (model(nodes, "r y", names=np.array([*each], object)) for each in ("abcdefgh", "abcdefgX"))
    data = samples(np.eye(8))
    assert (verdict(a, b, data=data, **bounds), verdict(a, a, data=data, **bounds)) == ("fail", "pass")


def test_a_sample_that_gives_nan_in_both_is_not_counted_as_agreeing(model, samples):
    a = model([("Sqrt", "y", "x")])
    assert verdict(a, a, data=samples([[1] * 8, [-1] * 8])) == "unknown"


def test_a_bound_on_classes_says_nothing_of_an_output_that_has_none(model):
    a, b = (model([LAYER, ("MatMul", "y", "x v")], "h y", w=W, v=w[:, :1]) for w in (W, OTHER))
    assert [each["name"] for each in ckptscope.diff_run(a, b, min_top1=0.9)["not_checked"]] == ["y"]
    assert verdict(a, a, min_top1=0.9) == "pass"


@pytest.mark.parametrize("mode", MODES)
def test_outputs_that_ignore_the_input_show_nothing(model, mode):
    nodes = [LAYER, ("Sub", "low", "h k"), ("Relu", "dead", "low"), ("Add", "y", "dead b")]
    a, b = (model(nodes, w=w, k=np.float32(1000), b=W[0]) for w in (W, OTHER))
    assert verdict(a, b, **mode) == "unknown"


def test_a_class_that_always_wins_shows_nothing_unless_its_scores_agree(model):
    nodes = [LAYER, ("Abs", "p", "h"), ("Mul", "scores", "p s"), ("ArgMax", "y", "scores", {"axis": 1})]
    a, b = (model(nodes, w=w, s=np.float32([-1, -1, 1, -1, -1, -1])) for w in (W, 5 * OTHER))
    assert (verdict(a, b), verdict(a, a)) == ("unknown", "pass")


@pytest.mark.parametrize("mode", MODES)
def test_an_embedding_of_unit_length_depends_on_its_input(model, mode):
    a = model([("MatMul", "h", "x w"), ("LpNormalization", "y", "h")], w=normal(8, 256))
    assert {verdict(a, a, seed=seed, **mode) for seed in range(4)} == {"pass"}


@pytest.mark.parametrize("mode", MODES)
def test_a_fetch_that_could_not_be_compared_is_no_missing_output(model, mode):
    a, b = (model([LAYER, ("Relu", name, "h"), ("Neg", "y", name)], w=W) for name in ("ours", "theirs"))
    result = ckptscope.diff_run(a, b, fetch=["h", "ours"], **mode)
    assert (result["verdict"], [each["name"] for each in result["not_checked"]]) == ("unknown", ["ours"])


@pytest.mark.parametrize("layers", [False, True])
def test_int8_is_simulated_in_the_same_way_with_a_tolerance(model, layers):
    """Of 256 steps from 0 to 255, 0.4 rounds to 0. Rounding for each row or column would keep it."""
    a = model([("MatMul", "y", "x w")], shape=[2, 2], w=np.eye(2, dtype="f4"))
    feeds = {"x": np.float32([[255, 0], [0, 0.4]])}
    result = ckptscope.diff_run(a, None, feeds, simulate="int8", atol=0.1, layers=layers)
    assert (result["verdict"], result["pairs"][0]["max_abs"]) == ("fail", pytest.approx(0.4))


def test_a_fetch_of_one_model_is_not_held_against_the_outputs_of_the_other(model):
    a, b = (model([LAYER, ("Relu", name, "h"), ("Neg", "y", name)], w=W) for name in ("ours", "theirs"))
    with pytest.raises(UsageError, match="only one model has the fetched tensor"):
        verdict(a, b, fetch="ours", min_sqnr=30)
    assert verdict(a, b, fetch=["ours", "theirs"], min_sqnr=30) == verdict(a, b, fetch="ours") == "pass"


@pytest.mark.parametrize("mode", MODES)
def test_a_failure_on_an_open_size_is_a_fault_in_every_mode(model, mode):
    a, b = (model([("Reshape", "y", "x s")], s=np.int64([rows, 8])) for rows in (-1, 1))
    assert ckptscope.diff_run(a, b, **mode)["refused"]["by"] == "b"


def test_a_search_that_runs_out_of_budget_says_so(model, monkeypatch):
    constants = {"s": np.float32(3), "k": np.float32(300), "sk": np.float32(900)}
    last, feeds = ("Sub", "y", "high k"), {"x": normal(512, 8) * 3}
    a = model([("Div", "h", "x s"), ("Add", "high", "h k"), last], **constants)
    b = model([("Add", "h", "x sk"), ("Div", "high", "h s"), last], **constants)
    monkeypatch.setattr("ckptscope.analysis.diff.run.divergence._MAX_ACCEPTED", 0)
    result = ckptscope.diff_run(a, b, feeds)
    assert result["verdict"] == "unknown"
    assert "gave up" in result["not_checked"][0]["reason"]


@pytest.mark.parametrize("mode", MODES)
def test_samples_that_a_feed_overrides_show_nothing(model, samples, mode):
    a, b = (model([LAYER, ("Add", "y", "h b")], w=w, b=W[0]) for w in (W, OTHER))
    assert verdict(a, b, data=samples(normal(4, 8)), feed={"x": str([[0] * 8])}, **mode) == "unknown"


@pytest.mark.parametrize("mode", MODES)
def test_inputs_that_each_model_gets_alone_are_no_fault(model, mode):
    def of(first, second, code):
        casts = [("Cast", "f", first, {"to": 1}), ("Cast", "g", second, {"to": 1})]
        return model([*casts, ("Sum", "y", "x f g")], inputs=[(first, code), (second, code)])

    with pytest.raises(UsageError, match="'i', 'j' against 'p', 'q'"):
        verdict(of("i", "j", TensorProto.INT64), of("p", "q", TensorProto.FLOAT), **mode)


def test_fetching_an_input_shows_nothing(model):
    a, b = (model([LAYER], "h", w=w) for w in (W, OTHER))
    assert verdict(a, b, fetch="x") == "unknown"


def test_one_flipped_class_is_left_to_the_bound_on_classes(model, samples):
    """The last sample is a near tie of the first and the last class, which B settles the other way."""
    nodes = [("Add", "h", "x k"), ("ArgMax", "y", "h", {"axis": 1})]
    a, b = (model(nodes, "h y", k=np.float32([0] * 7 + [last])) for last in (0, 0.002))
    data = samples([*np.eye(8)[:3].repeat(3, 0), [1] + [0] * 6 + [0.999]])
    assert verdict(a, b, data=data, min_sqnr=30) == "unknown"
    assert [verdict(a, b, data=data, min_sqnr=30, min_top1=least) for least in (0.85, 0.95)] == [
        "pass",
        "fail",
    ]


def test_a_glob_that_matches_nothing_is_named(model, capsys):
    a = str(model([LAYER], "h", w=W))
    assert main(["diff", a, a, "--match", "w", "--match", "mistyped"]) == 0
    assert "matches 'mistyped'" in capsys.readouterr().err


@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_is_placed_at_a_layer_whose_bias_took_a_norms_shift(model, order):
    gamma, beta, bias, second = normal(8, seed=2), normal(8, seed=3), normal(6, seed=4), normal(6, 8, seed=5)
    rest = [("Relu", "r", "h"), ("MatMul", "o", "r v"), ("Add", "y", "o n")]
    whole = [("LayerNormalization", "n", "x g s"), ("Gemm", "h", "n w b")]
    apart = [("LayerNormalization", "m", "x g"), ("Gemm", "h", "m w b"), ("Add", "n", "m s")]
    shared = {"g": gamma, "s": beta, "v": second}
    a = model(whole + rest, w=W, b=bias, **shared)
    right, wrong = (model(apart + rest, w=w, b=bias + beta @ w, **shared) for w in (W, W + OTHER / 20))
    assert verdict(*(a, right)[::order]) == "pass"
    found = ckptscope.diff_run(*(a, wrong)[::order])["first_divergence"]
    assert (found["a"], found["b"]) == ("h", "h")
