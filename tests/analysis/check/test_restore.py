import json
import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckptscope
from ckptscope.analysis.check.restore.plan import plan_restore
from ckptscope.analysis.check.restore.rules import rules_for
from ckptscope.cli.main import main
from ckptscope.model import Model, Tensor, TensorMap
from ckptscope.readers.common.roles import guess_usage
from tests.support import FIXTURES, expected, path_of

TRUTH = expected("finetuned-pair")["truth"]
SOURCE, TARGET = (str(FIXTURES / "finetuned-pair" / TRUTH[side]) for side in ("checkpoint", "target"))


def check(capsys, source, target, status):
    assert main(["check", source, "--restore-into", target, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def model_of(shapes, dtype=np.float32):
    tensors = TensorMap(Tensor.from_array(name, np.zeros(shape, dtype)) for name, shape in shapes.items())
    return Model("m", "test", tensors, guess_usage(tensors))


def mlp(layers, sizes, kernel="/kernel", bias="/bias", slots=()):
    shapes = {}
    for at, layer in enumerate(layers.split()):
        shapes |= {layer + kernel: (sizes[at], sizes[at + 1]), layer + bias: (sizes[at + 1],)}
    return shapes | {f"{name}/{slot}": shape for name, shape in shapes.items() for slot in slots}


def apply(rules, name):
    for rule in rules:
        name = re.sub(*str(rule).split("=", 1), name)
    return name


def test_the_finetuned_pair_is_explained(capsys):
    result = check(capsys, SOURCE, f"{TARGET}.meta", 1)
    misfits = {each["checkpoint"]: name for name, each in TRUTH["shape_mismatch"].items()}
    assert result["renames"] == {old: new for new, old in TRUTH["mapping"].items() if old != new} | misfits
    assert sorted(result["missing"]) == TRUTH["missing_from_checkpoint"]
    assert sorted(result["shape_mismatch"]) == sorted(TRUTH["shape_mismatch"])
    assert (result["ok"], result["unused"], result["guesses"]) == (False, [], {})


def test_the_printed_command_makes_the_renames(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["check", SOURCE, "--restore-into", TARGET]) == 1
    text = capsys.readouterr().out
    assert "26 Adam slots" in text
    assert main(shlex.split(re.search(r"ckptscope (export .*)", text.replace("\\\n", ""))[1])) == 0
    capsys.readouterr()
    before, after = ckptscope.open(SOURCE), ckptscope.open("renamed.ckpt")
    for new, old in TRUTH["mapping"].items():
        assert np.array_equal(after.tensors[new].numpy(), before.tensors[old].numpy())
    assert check(capsys, "renamed.ckpt", TARGET, 1)["renames"] == {}


@pytest.mark.parametrize("case", ["alexnet", "partitioned", "saver-renamed", "savedmodel-tf2", "tf2-object"])
def test_a_checkpoint_restores_into_its_own_graph(case, capsys):
    result = check(capsys, path_of(case), path_of(case), 0)
    assert not any(result[key] for key in ("renames", "missing", "shape_mismatch", "unused"))


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        (
            mlp("enc/layer_9 enc/layer_10", [4] * 3, "/weights", "/biases", ["Adam", "Adam_1"]),
            mlp("net/block9 net/block10", [4] * 3, slots=["Adam", "Adam_1"]),
        ),
        (mlp("dense dense_1 dense_2", [4] * 4), mlp("dense_3 dense_4 dense_5", [4] * 4)),
        (mlp("fc1 fc2", [4] * 3, "_w", "_b"), mlp("net.0 net.2", [4] * 3, ".weight", ".bias")),
        (mlp("att/query att/key att/value", [4] * 4), mlp("attn/q attn/k attn/v", [4] * 4)),
        (mlp("generator/fc discriminator/fc", [4] * 3), mlp("G/fc D/fc", [4] * 3)),
        (mlp("enc/proj dec/proj", [8, 8, 4]), {"m/enc/proj/kernel": (8, 4), "m/enc/proj/bias": (4,)}),
        (
            {"Variable": (3, 4), "Variable_1": (4,), "Variable_2": (4, 2), "Variable_3": (2,)},
            mlp("a out", [3, 4, 2]),
        ),
        (
            dict.fromkeys(["bn/gamma", "bn/beta", "bn/moving_mean", "bn/moving_variance"], (4,)),
            dict.fromkeys(["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"], (4,)),
        ),
        (mlp("conv skip/conv", [4] * 3), mlp("m/conv m/skip/conv", [4] * 3)),
        (mlp("bert/layer_0/fc bert/layer_1/fc bert/layer_2/fc", [4] * 4), mlp("h0/fc h1/fc", [4] * 3)),
    ],
)
def test_renames_are_inferred(stored, wanted):
    plan = plan_restore(model_of(stored), model_of(wanted))
    renames = dict(zip(stored, wanted, strict=False))
    assert {pair.stored.name: pair.wanted.name for pair in plan.pairs} == renames
    assert not any(pair.doubt for pair in plan.pairs)
    assert {name: apply(plan.rules, name) for name in renames} == renames


@pytest.mark.parametrize(
    ("old", "new"), [("left right", "north south"), ("dense dense_1", "dense_1 dense_2")]
)
def test_a_rename_that_rests_on_order_is_called_a_guess(old, new):
    stored, wanted = mlp(old, [4] * 3), mlp(new, [4] * 3)
    plan = plan_restore(model_of(stored), model_of(wanted))
    assert [apply(plan.rules, name) for name in stored] == list(wanted)
    assert all(pair.doubt for pair in plan.pairs)


def test_a_coin_toss_is_not_proposed():
    plan = plan_restore(model_of(mlp("online/fc target/fc", [4] * 3)), model_of(mlp("policy/fc", [4] * 2)))
    assert not plan.renamed
    assert plan.candidates == {"policy/fc/kernel": ["online/fc/kernel", "target/fc/kernel"]}


def test_unused_tensors_are_no_obstacle_but_another_type_is():
    stored, wanted = mlp("a", [3, 4], slots=["Momentum"]), mlp("a", [3, 4])
    plan = plan_restore(model_of(stored), model_of(wanted))
    assert plan.ok and {item.name for item in plan.unused} == set(stored) - set(wanted)
    plan = plan_restore(model_of(stored), model_of(wanted, np.float16))
    assert not plan.ok and len(plan.dtype_mismatches) == 2


NAMES = st.lists(st.text("ab1/.=\\$", min_size=1, max_size=5), min_size=4, max_size=4, unique=True)


@settings(max_examples=150)
@given(NAMES, st.data())
def test_rules_make_exactly_the_renames_whatever_the_names(old, data):
    new = data.draw(NAMES | st.permutations(old))
    rules = rules_for(dict(zip(old[:3], new, strict=False)), old[3:], new)
    assert [apply(rules, name) for name in old[:3]] == new[:3]
    assert apply(rules, old[3]) not in new
