"""Files as feeds, read back through a graph that passes its input on."""

import struct
import wave
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import ckptscope
from ckptscope.analysis.run.execute import run_model
from ckptscope.analysis.run.feeding import resolve_feeds
from ckptscope.analysis.run.labels import read_labels
from ckptscope.analysis.run.request import Inputs, RunRequest
from ckptscope.errors import CkptscopeError
from tests.analysis.diff.edits import normal, onnx_model
from tests.support import FIXTURES

INPUTS = FIXTURES / "inputs"


def run_on(path, shape, dtype=np.float32, **options):
    model = onnx_model(path.with_name("model.onnx"), [("Identity", "y", "x")], shape, dtype)
    return run_model(model, RunRequest(inputs=Inputs(files=[str(path)], **options)))


def fed(path, shape, dtype=np.float32, **options):
    return run_on(path, shape, dtype, **options).outputs[0].tensor.numpy()


def feeds_of(model, *files, **options):
    with ckptscope.open(INPUTS / model) as opened:
        return resolve_feeds(opened, Inputs(files=[*map(str, files)], **options)).values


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
        "# a b\n1.5 -2\n1234.25 4\n",
        "# Saved today\n# by a, b, c\n1.5,-2\n1234.25,4\n",
        "#,a,b\n1,1.5,-2\n2,1234.25,4\n",
        "Sales,\n\xa0,\n1.5,-2\n1234.25,4\n",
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
        ("NA,NA\n1,2\n", "line 1, column 1 has 'NA'"),
        ("a\n1\n#N/A\n3\n", "line 3, column 'a' has '#N/A'"),
        ("#DIV/0!\n3\n", "line 1, column 1 has '#DIV/0!'"),
    ],
)
def test_a_table_that_is_unclear_is_refused(text, said, tmp_path):
    with pytest.raises(CkptscopeError, match=said):
        fed(written(tmp_path, "t.csv", text), ["n", 2])


@pytest.mark.parametrize(
    ("text", "want", "said"),
    [
        ("0,1,2\n0.5,1.0,-2.0\n", [[0.5, 1, -2]], "line 1 is the header"),
        ("0,1,2\n5,1,7\n", [[0, 1, 2], [5, 1, 7]], "may be a header"),
        ("1,2,3\n,,\n4,5,6\n", [[1, 2, 3], [4, 5, 6]], "empty rows are skipped, the first at line 2"),
    ],
)
def test_a_choice_of_rows_is_noted(text, want, said, tmp_path):
    report = run_on(written(tmp_path, "t.csv", text), ["n", 3])
    assert report.outputs[0].tensor.numpy().tolist() == want
    assert said in report.notes[0]


def test_a_total_is_refused_though_its_name_is_in_an_ignored_column(tmp_path):
    path = written(tmp_path, "t.csv", "id,visits,income,age\nA,1,2,3\nB,1,2,3\nTotal,2,4,6\n")
    with pytest.raises(CkptscopeError, match="line 4, column 'id' has 'Total'"):
        feeds_of("csv-onnx-named-columns/model.onnx", path)


@pytest.mark.parametrize(
    ("text", "dtype", "want"),
    [
        ("9007199254740993,1.0", np.int64, [[2**53 + 1, 1]]),
        ("18446744073709551615,1", np.uint64, [[2**64 - 1, 1]]),
        ("100000000000000000000,1", np.float64, [[1e20, 1]]),
        ("x\ngood\n#1 film\n", object, [[b"good"], [b"#1 film"]]),
    ],
)
def test_cells_keep_their_values(text, dtype, want, tmp_path):
    assert fed(written(tmp_path, "t.csv", text), ["n", "m"], dtype).tolist() == want


def test_whole_numbers_in_a_table_are_real_values_for_a_quantized_input(tmp_path):
    path = written(tmp_path, "t.csv", ",".join(["1"] * (20 * 28 * 3)))
    with ckptscope.open(INPUTS / "image-tflite-quantized/int8.tflite") as model:
        report = run_model(model, RunRequest([model.graph.inputs[0]], Inputs(files=[str(path)])))
    np.testing.assert_allclose(report.outputs[0].real.tensor.numpy(), 1, atol=1 / 255)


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


def test_a_flat_input_takes_colours_in_its_dialects_order(tmp_path):
    pixels = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    got = fed(tmp_path / "p.png", ["n", 192], preprocess="0..255")
    np.testing.assert_array_equal(got, pixels.transpose(2, 0, 1).reshape(1, -1))


@pytest.mark.parametrize(
    ("mode", "options", "said"),
    [
        ("LA", {}, "transparency dropped"),
        ("I;16", {}, "16 bits reduced to 8"),
        ("L", {"save_all": True, "append_images": [Image.new("L", (8, 8), 9)]}, "its first frame"),
        ("L", {"tiffinfo": {0x112: 3}}, "turned as its EXIF data says"),
    ],
)
def test_what_changes_a_picture_is_noted(mode, options, said, tmp_path):
    Image.new(mode, (8, 8)).save(tmp_path / "p.tif", **options)
    assert said in run_on(tmp_path / "p.tif", (1, 1, 8, 8)).notes[0]


def test_a_cut_animation_gives_its_first_frame_or_is_refused(tmp_path):
    path = tmp_path / "p.gif"
    Image.new("L", (8, 8), 5).save(path, save_all=True, append_images=[Image.new("L", (8, 8), 9)])
    data = path.read_bytes()
    for size in range(len(data) - 40, len(data)):
        with suppress(CkptscopeError):
            assert (fed(written(tmp_path, "p.gif", data[:size]), (1, 1, 8, 8), np.uint8) == 5).all()


def test_a_lab_picture_is_refused(tmp_path):
    Image.new("LAB", (8, 8)).save(tmp_path / "p.tif")
    with pytest.raises(CkptscopeError, match="CIELAB"):
        fed(tmp_path / "p.tif", (1, 1, 8, 8))


def test_a_second_picture_does_not_replace_the_first():
    files = (INPUTS / "frozen-decode-jpeg" / name for name in ("flower.jpg", "grey.jpg"))
    with pytest.raises(CkptscopeError, match=r"grey\.jpg: has no input left"):
        feeds_of("frozen-decode-jpeg/frozen.pb", *files)


def test_a_picture_that_suits_no_input_says_so():
    with pytest.raises(CkptscopeError, match="suits none of 'input_ids'"):
        feeds_of("text-onnx-wordpiece/onnx/model.onnx", INPUTS / "frozen-decode-jpeg/grey.jpg")


def test_a_tokenizer_is_found_in_a_folder_and_a_fixed_batch_is_kept():
    pytest.importorskip("tokenizers")
    model, folder = "text-onnx-wordpiece/onnx/fixed.onnx", str(INPUTS / "text-onnx-wordpiece")
    assert feeds_of(model, texts=["a"], tokenizer=folder)["attention_mask"].tolist() == [[1] * 3 + [0] * 29]
    with pytest.raises(CkptscopeError, match="a batch of 2 texts"):
        feeds_of(model, texts=["a", "b"])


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


def test_only_a_repeated_sample_is_shown_as_one_row(tmp_path):
    model = onnx_model(tmp_path / "m.onnx", [("Add", "y", "x b")], [2, 2], b=[1, 1])
    inputs = Inputs(files=[str(written(tmp_path, "t.csv", "1,2"))])
    outputs = run_model(model, RunRequest(["y", "b"], inputs)).outputs
    assert [each.tensor.numpy().tolist() for each in outputs] == [[[2, 3]], [1, 1]]


def test_a_slice_of_scores_is_not_ranked_as_if_it_were_all(tmp_path):
    model = onnx_model(tmp_path / "m.onnx", [("Softmax", "y", "x")], [1, 4])
    whole, part = run_model(model, RunRequest(["y", "y[:, 2:]"], Inputs({"x": [[0, 1, 3, 2]]}))).outputs
    assert ([each.position for each in whole.top[0]], part.top) == ([2, 3, 1, 0], None)


def test_a_sound_fills_a_fixed_length_after_an_open_channel_axis(tmp_path):
    with wave.open(str(tmp_path / "s.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(struct.pack("<3h", 0, 1 << 14, -(1 << 13)))
    assert fed(tmp_path / "s.wav", ["n", "c", 3]).tolist() == [[[0, 0.5, -0.25]]]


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
        ("l.json", '[["cat", 0], ["dog, big", 1]]'),
    ],
)
def test_labels(name, text, tmp_path):
    assert read_labels(str(written(tmp_path, name, text))) == ["cat", "dog, big"]


def test_labels_that_are_numbers_keep_their_classes(tmp_path):
    path = written(tmp_path, "l.json", '{"id2label": {"0": 1, "1": 2, "2": 0}}')
    assert read_labels(str(path)) == ["1", "2", "0"]


def test_two_labels_for_one_class_are_refused(tmp_path):
    with pytest.raises(CkptscopeError, match="a label for each class"):
        read_labels(str(written(tmp_path, "l.json", '{"cat": 0, "dog": 0, "bird": 1}')))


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
