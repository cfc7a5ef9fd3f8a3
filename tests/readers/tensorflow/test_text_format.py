import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptscope.errors import CorruptFileError
from ckptscope.readers.tensorflow.schema import message_class
from ckptscope.readers.tensorflow.text_format import text_to_binary
from ckptscope.sources import MemorySource
from tests.readers.tensorflow.graph_text import node, read_file, read_text
from tests.support import FIXTURES


def parsed(name, text):
    data, cut = text_to_binary(MemorySource(text.encode()), message_class(name).DESCRIPTOR)
    assert cut is None
    return message_class(name).FromString(data)


@pytest.mark.parametrize(
    "text",
    [
        "list { i: [1, -2, 0x1f, 017] i: 9223372036854775807; b: [true, f, 1], type: [DT_HALF, 3] }",
        "list: < f: [1.5f, -inf, 1e39, .5, 2, 1E-3, -Infinity] i: [] >",
        "list { shape: [{ dim { size: -1 } }, { unknown_rank: True }] }",
        '# "a comment" {\n s # another\n : "a#b" # "not this"\n \'c"d\' ""',
        r's: "\0\01\001\3777\x1\x1fz\a\b\f\n\r\t\v\\n\'\"\u00e9\U0001F600é"',
    ],
)
def test_the_syntax_reads_as_protobuf_reads_it(text):
    assert parsed("AttrValue", text) == text_format.Parse(text, message_class("AttrValue")())


@pytest.mark.parametrize(
    "style", [{}, {"as_one_line": True, "pointy_brackets": True, "use_short_repeated_primitives": True}]
)
def test_a_printed_saved_model_reads_back(style):
    message = message_class("SavedModel").FromString(
        (FIXTURES / "savedmodel-tf2/saved_model.pb").read_bytes()
    )
    message.DiscardUnknownFields()
    assert parsed("SavedModel", text_format.MessageToString(message, **style)) == message


@settings(max_examples=50)
@given(st.binary())
def test_any_bytes_read_back(data):
    assert parsed("AttrValue", text_format.MessageToString(message_class("AttrValue")(s=data))).s == data


def test_unknown_fields_and_enum_names_are_no_obstacle(tmp_path):
    text = 'node { name: "x" novel { a: [1, B] c: [{ name: "}" }] [some.ext] { } } op: "Op" also: -1'
    (found,) = read_text(tmp_path, text + ' attr { key: "T" value { type: DT_NOVEL } } }').graph.nodes
    assert (found.name, found.op, found.attributes["T"].name) == ("x", "Op", "unknown")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "g.pbtxt").write_text(node("é", "NoOp") + node("b", "NoOp"), encoding, newline="\r\n")
    assert list(read_file(tmp_path / "g.pbtxt").graph.by_name) == ["é", "b"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("name: x", "'name' takes a quoted string"),
        ('name "x"', "expected 'name: value'.*found 'name \"x\"'"),
        ('name: "x', "expected 'name: value'"),
        (r'name: "\q"', r"a string has the bad escape \\q"),
        ("attr: 1", "'attr' takes fields in braces"),
        ("attr { value { i: 1.5 } }", "'1.5' is no value for 'i'"),
        ("attr { value { i: 9223372036854775808 } }", "'9223372036854775808' is no value"),
        ("} }", "this bracket closes nothing"),
        ("a { " * 200, "brackets are nested more than 100 deep"),
    ],
)
def test_an_error_names_its_line(tmp_path, line, says):
    with pytest.raises(CorruptFileError, match=f"graph.pbtxt, line 3: {says}"):
        read_text(tmp_path, f"node {{\n\n{line}\n}}\n" + node("b", "NoOp"))


def test_text_that_is_cut_anywhere_keeps_its_whole_nodes(tmp_path):
    first, second = (
        node("a", "NoOp"),
        node("b", "Op", "^a", x="f: -1e-3", y=r'list { s: ["\001\"", "it\'s"] }'),
    )
    for stop in range(1, len(second) - 1):
        model = read_text(tmp_path, "graph_def {\n" + first + second[:stop], "model.meta")
        assert list(model.graph.by_name) == ["a"]
        assert "cut short: the text stops unfinished at line 3" in model.problems[0].message
