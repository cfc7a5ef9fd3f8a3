"""Files as feeds, read back through a graph that passes its input on."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.labels import read_labels
from ckptscope.analysis.run.request import Inputs, RunRequest
from ckptscope.errors import CkptscopeError
from tests.analysis.diff.edits import normal, onnx_model


def fed(path, shape, **options):
    model = onnx_model(path.with_name("model.onnx"), [("Identity", "y", "x")], shape)
    return run_model(model, RunRequest(inputs=Inputs(files=[str(path)], **options))).outputs[0].tensor.numpy()


def written(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n1234.25,4\n",
        "a;b\r\n1,5;-2\r\n1.234,25;4\r\n;\r\n",
        'Sales\n\na,b,\n"1.5",\u22122,\n"1,234.25",4,\n',
        "sep=|\na|b\n1.5|-2\n1234.25|4",
        ",0,1\n0,1.5,-2\n1,1234.25,4\n",
        "1.5e0 -2\n1234.25 4\n",
        "a\tb\n1.5\t-2\n1234.25\t4\n".encode("utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    assert fed(written(tmp_path, "t.csv", text), ["n", 2]).tolist() == [[1.5, -2], [1234.25, 4]]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('"1,234",2\n', "line 1, column 1 has '1,234', whose mark may be decimal or for thousands"),
        ("a,b\n1,2\n3,\n", "line 3, column 'b' is empty"),
        ("a,b\n1,2\nTotal,2\n", "line 3, column 'a' has 'Total'"),
        ("1,2\n3,4\n5\n", "line 3 has 1 of 2 columns"),
        ("1,2,3\n", r"shape \[1, 3\], which does not fit 'x', float32\[\?, 2\]"),
        ("a,b\n", "has no rows"),
    ],
)
def test_a_table_that_is_unclear_is_refused(text, said, tmp_path):
    with pytest.raises(CkptscopeError, match=said):
        fed(written(tmp_path, "t.csv", text), ["n", 2])


@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 3, 9, 12), (2, 0, 1)), ((1, 9, 12, 3), (0, 1, 2)), ((3, 9, 12), (2, 0, 1))]
)
def test_a_picture_is_standardized_and_laid_out(shape, axes, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    want = ((pixels - pixels.mean()) / pixels.std()).transpose(axes).reshape(shape)
    np.testing.assert_allclose(fed(tmp_path / "p.png", shape, preprocess="standardize"), want, atol=1e-6)


def test_a_flat_input_takes_a_square_picture(tmp_path):
    pixels = np.arange(100, dtype=np.uint8).reshape(10, 10)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    assert fed(tmp_path / "p.png", ["n", 100], preprocess="0..255").tolist() == [[*range(100)]]


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    with pytest.raises(CkptscopeError, match="too large"):
        fed(written(tmp_path, "p.png", data), (1, 3, 8, 8))


def test_one_sample_fills_a_batch_that_only_a_reshape_fixes(tmp_path):
    kernel = normal(4, 3)
    nodes = [("Constant", "s", "", {"value_ints": [8, 4]}), ("Reshape", "r", "x s"), ("MatMul", "y", "r w")]
    model = onnx_model(tmp_path / "m.onnx", nodes, ["n", 4], w=kernel)
    report = run_model(model, RunRequest(inputs=Inputs(files=[str(written(tmp_path, "t.csv", "1,2,3,4"))])))
    np.testing.assert_allclose(report.outputs[0].tensor.numpy(), [[1, 2, 3, 4]] @ kernel, 1e-5)


@pytest.mark.parametrize(("kind", "stored"), [(3, np.float32([0.5, -0.25])), (1, np.uint8([192, 96]))])
def test_floats_and_bytes_in_a_wav_file(kind, stored, tmp_path):
    layout = struct.pack(
        "<HHIIHH", kind, 1, 8000, 8000 * stored.itemsize, stored.itemsize, 8 * stored.itemsize
    )
    data = (
        b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0"
        + layout
        + b"data"
        + struct.pack("<I", stored.nbytes)
        + stored.tobytes()
    )
    assert fed(written(tmp_path, "s.wav", data), ["n", "t"]).tolist() == [[0.5, -0.25]]
    with pytest.raises(CkptscopeError, match="cut short"):
        fed(written(tmp_path, "s.wav", data[:-1]), ["n", "t"])
    with pytest.raises(CkptscopeError, match="has 2 samples at 8,000 Hz"):
        fed(written(tmp_path, "s.wav", data), [1, 16])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "\ufeffcat \r\ndog, big\r\n\r\n"),
        ("l.json", '{"dog, big": 1, "cat": 0}'),
        ("l.json", '{"1": ["n2", "dog, big"], "0": ["n1", "cat"]}'),
    ],
)
def test_labels(name, text, tmp_path):
    assert read_labels(str(written(tmp_path, name, text))) == ["cat", "dog, big"]


def test_a_glob_fetches_activations_and_no_weights(tmp_path):
    nodes = [
        ("Transpose", "fc_w", "w"),
        ("MatMul", "fc_out", "x fc_w"),
        ("Relu", "fc_relu", "fc_out"),
        ("Neg", "y", "fc_relu"),
    ]
    model = onnx_model(tmp_path / "m.onnx", nodes, [1, 2], w=normal(2, 2))
    report = run_model(model, RunRequest(["fc*"], Inputs(random=True)))
    assert [each.tensor.name for each in report.outputs] == ["fc_out", "fc_relu"]
