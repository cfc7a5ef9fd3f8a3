"""The rules of the design that import-linter cannot state."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import ckptscope
from ckptscope.dialects.keras import KERAS
from ckptscope.dialects.onnx import ONNX
from ckptscope.dialects.tensorflow import TENSORFLOW
from ckptscope.dialects.tflite import TFLITE
from ckptscope.runtime.registry import registered_ops

PACKAGE = Path(ckptscope.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def nodes_in(*packages):
    return (
        (name, node)
        for name, tree in TREES.items()
        if name.partition(".")[2].partition(".")[0] in packages
        for node in ast.walk(tree)
    )


def strings_in(*packages):
    """Those that the code uses, and so no docstrings."""
    unused = {id(node.value) for _, node in nodes_in(*packages) if isinstance(node, ast.Expr)}
    for name, node in nodes_in(*packages):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in unused:
            yield name, node.value


def test_analyses_name_no_op():
    """ATen's ops and Keras's functions have the names of plain words, such as `mean`, and are left out."""
    dialects = (ONNX, TENSORFLOW, TFLITE, KERAS)
    ops = {name for dialect in dialects for domain, name, _ in registered_ops(dialect) if domain != "ops"}
    named = {(name, text) for name, text in strings_in("analysis") if ops & {*re.split(r"[|()?]", text)}}
    assert named == set()


def test_analyses_ask_for_no_format_and_no_dialect():
    for name, node in nodes_in("analysis"):
        if isinstance(node, ast.Compare):
            asked = {each.attr for each in (node.left, *node.comparators) if isinstance(each, ast.Attribute)}
            assert "format" not in asked, name
        if isinstance(node, ast.ImportFrom):
            assert not re.match(
                r"ckptscope\.(dialects|readers\.(tensorflow|onnx|pytorch|tflite|keras|torch_export))",
                node.module,
            ), name


def test_the_library_names_no_flag():
    library = {path.stem for path in PACKAGE.iterdir()} - {"cli", "render", "tui"}
    flags = {(name, text) for name, text in strings_in(*library) if re.search(r"(^|\s)--[a-z]", text)}
    # A report offers a whole command line, for pasting into a shell.
    assert flags == {("ckptscope.analysis.check.restore.plan", flag) for flag in ("--rename", "--exclude")}


def test_no_modules_import_each_other():
    """Imports inside functions and for type checkers count too."""
    imports = {name: set() for name in TREES}
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                named = (f"{node.module}.{each.name}" for each in node.names)
                imports[name] |= {each if each in TREES else node.module for each in named}
    del imports["ckptscope"]  # It only re-exports, lazily.
    assert set(TopologicalSorter(imports).static_order()) >= imports.keys()
