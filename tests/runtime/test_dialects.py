"""TFLite, Keras and torch.export graphs: their ops against recorded answers, and the commands on them."""

import json
import zipfile
from functools import cache

import h5py
import numpy as np
import pytest

import ckptscope
from ckptscope.cli.main import main
from scripts.differential.cases import difference, load
from tests.support import FIXTURES, copy_of, path_of, run_json

recorded = cache(lambda name: load(FIXTURES / "differential" / f"{name}.zip.xz"))
_PARTS = 4


@pytest.mark.parametrize("part", range(_PARTS))
@pytest.mark.parametrize("framework", ["tflite", "keras", "keras2", "aten"])
def test_ops_give_their_frameworks_answers(framework, part, device, tmp_path):
    cases = [*recorded(framework).items()][part::_PARTS]
    assert cases
    assert {name: fault for name, case in cases if (fault := difference(case, device, tmp_path))} == {}


def test_a_quantized_output_is_shown_as_real_numbers_too(capsys):
    path = path_of("graphs/tflite-mobilenet-int8")
    (output,) = run_json(capsys, "run", path, "--random-inputs")["outputs"]
    assert (output["dtype"], output["quantization"]["scales"]) == ("int8", [1 / 256])
    assert output["real"]["values"] == ((np.array(output["values"]) + 128) / 256).tolist()
    assert sum(output["real"]["values"][0]) == pytest.approx(1, abs=10 / 512)


def test_every_run_of_a_streaming_model_is_a_first_one():
    model = ckptscope.open(path_of("graphs/tflite-streaming-variable"))
    session, (name,) = ckptscope.Session(model), model.graph.inputs
    feeds = {name: np.ones(model.graph.types[name].shape, "f4")}
    np.testing.assert_equal(session.run(None, feeds), session.run(None, feeds))


def test_an_edge_tpu_build_is_named(tmp_path, capsys):
    path = copy_of("graphs/tflite-detector", tmp_path) / "model.tflite"
    old, new = b"TFLite_Detection_PostProcess", b"edgetpu-custom-op"
    sized = (len(each).to_bytes(4, "little") + each.ljust(len(old), b"\0") for each in (old, new))
    path.write_bytes(path.read_bytes().replace(*sized))
    assert main(["run", str(path), "--random-inputs"]) == 2
    assert "Edge TPU" in capsys.readouterr().err
    assert [each["op"] for each in run_json(capsys, "graph", path)["unsupported"]] == [new.decode()]


def with_config(tmp_path, change):
    path = copy_of("graphs/keras-2-masked-rnn", tmp_path) / "model.h5"
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change({each["name"]: each for each in config["config"]["layers"]}, file.attrs)
        file.attrs["model_config"] = json.dumps(config)
    return path


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (
            lambda layers, _: layers["mood"]["config"].update(sharpen=2),
            "'sharpen' is not supported; feed 'mood'",
        ),
        (
            lambda layers, _: layers["mood"]["config"].update(activation="mine"),
            "'mine' is not one of Keras's",
        ),
        (lambda layers, _: layers["mood"]["config"].update(use_bias=False), "as many weights"),
        (lambda layers, _: layers["gru"].update(inbound_nodes=[[["gone", 0, 0, {}]]]), "layer 'gone'"),
        (lambda _, stated: stated.update(keras_version="1.2.2"), "Keras 1"),
    ],
)
def test_a_layer_that_cannot_run_is_refused_with_its_reason(change, says, tmp_path, capsys):
    assert main(["run", str(path := with_config(tmp_path, change)), "--random-inputs"]) == 2
    assert says in " ".join(capsys.readouterr().err.split())
    assert ckptscope.check(path)["ok"]


def test_an_op_that_cannot_run_is_marked_inside_a_branch(tmp_path, capsys):
    with (
        zipfile.ZipFile(path_of("graphs/torch-cond")) as old,
        zipfile.ZipFile(path := tmp_path / "m.pt2", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"aten.tanh.default", b"mine.squash.default"))
    (marked,) = run_json(capsys, "graph", path)["unsupported"]
    assert (marked["op"], marked["nodes"]) == ("mine.squash", 1)


@pytest.mark.parametrize(
    ("case", "says"), [("weights/torch-static-conv", "torch.export.save"), ("keras-weights", "model.save")]
)
def test_a_file_of_weights_says_which_export_has_a_graph(case, says, capsys):
    assert main(["run", path_of(case), "--random-inputs"]) == 2
    said = capsys.readouterr().err
    assert says in said and "--graph" not in said


@pytest.mark.parametrize(
    ("case", "source", "good", "bad"),
    [
        ("diff-keras-tflite-batch-norm-elsewhere", "model.h5", "good.tflite", "bad-*.tflite"),
        ("diff-keras3-onnx-batch-norm", "model.keras", "good.onnx", "bad-*.onnx"),
    ],
)
def test_a_keras_model_is_run_against_its_conversions(case, source, good, bad):
    folder = FIXTURES / "verdicts" / case
    assert ckptscope.diff_run(folder / source, folder / good)["verdict"] == "pass"
    assert {ckptscope.diff_run(folder / source, each)["verdict"] for each in folder.glob(bad)} == {"fail"}
