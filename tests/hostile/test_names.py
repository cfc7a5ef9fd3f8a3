"""Names and strings from files stay text."""

import csv
import shutil
import subprocess

import numpy as np
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

from ckptscope.cli.main import main
from ckptscope.escaping import shell_word
from tests.hostile.models import (
    every_command,
    save_graph_def,
    save_onnx,
    save_safetensors,
    tf_constant,
    tf_node,
)

NAME = "a\x1b]0;t\x07\x9b2J\u202e\r\nerror; [b]{0}%s\"'$(x)`\\"
WEIGHT, INPUT = f"{NAME}/w", f"{NAME}/x"


def onnx_model(folder):
    nodes = [
        helper.make_node("Add", [INPUT, WEIGHT], [NAME], NAME),
        helper.make_node(NAME, [NAME], ["y"], **{NAME: NAME}),
    ]
    return (
        save_onnx(folder / "m.onnx", nodes, [from_array(np.float32([1, np.nan]), WEIGHT)], [INPUT]),
        WEIGHT,
        NAME,
    )


def graph_def(folder):
    nodes = [
        tf_node("first", "NoOp"),
        tf_constant(WEIGHT, [2], string_val=[NAME.encode()]),
        tf_node(NAME, "Identity", WEIGHT),
    ]
    nodes[-1].device = NAME
    return save_graph_def(folder / "m.pb", nodes), WEIGHT, NAME


def safetensors(folder):
    name = f"{WEIGHT}\ud800"  # JSON can spell what is no text.
    header = {"__metadata__": {NAME: NAME}, name: {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}
    return save_safetensors(folder / "m.safetensors", header, b"1"), name, None


@pytest.mark.parametrize("make", [onnx_model, graph_def, safetensors])
def test_no_command_prints_a_control_character_or_a_line_of_the_files_own(make, tmp_path, capsys):
    commands = every_command(*make(tmp_path), tmp_path)
    commands |= {
        suffix: [*commands["export"], "-o", tmp_path / f"out{suffix}"] for suffix in (".npz", ".safetensors")
    }
    commands["other"] = ["diff", commands["inspect"][1], onnx_model(tmp_path)[0]]
    for key, args in commands.items():
        main(list(map(str, args)))
        lines = "".join(capsys.readouterr()).split("\n")
        assert [
            line
            for line in lines
            if not line.isprintable() or line.startswith(("error;", "error: unexpected"))
        ] == [], key


def test_a_spreadsheet_runs_no_cell(tmp_path):
    cells = ["=1+1", "+1", "-1", "@x", "\t=1", "\r=1", 'a",=1', "a\n=1", "a;=1"]
    path = save_graph_def(
        tmp_path / "m.pb", [tf_constant("s", [len(cells)], string_val=[c.encode() for c in cells])]
    )
    assert main(["get-tensor", str(path), "s", "-o", str(tmp_path / "s.csv")]) == 0
    rows = list(csv.reader((tmp_path / "s.csv").read_text().splitlines()))
    assert list(map(len, rows)) == [1] * len(cells)
    assert not any(cell.startswith(("=", "+", "-", "@", "\t", "\r")) for (cell,) in rows)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("word", [NAME, "$(x) `x` !x *", "it's", "caf\udce9"], ids=range(4))
def test_a_suggested_word_reaches_the_command_unchanged(word):
    printed = subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}"])
    assert printed == word.encode(errors="surrogateescape")
