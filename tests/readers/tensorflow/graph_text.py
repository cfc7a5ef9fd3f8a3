"""Small graphs, spelled in TensorFlow's text format."""

from ckptscope.readers.common.options import OpenOptions
from ckptscope.readers.tensorflow import graph_files
from ckptscope.sources import location_of


def read_file(path):
    location = location_of(str(path))
    return graph_files.read(location, location.open(), OpenOptions())


def read_text(folder, text, name="graph.pbtxt"):
    (folder / name).write_text(text, encoding="utf-8")
    return read_file(folder / name)


def node(name, op, *inputs, field="node", **attributes):
    listed = " ".join(f'input: "{value}"' for value in inputs)
    attrs = " ".join(f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items())
    return f'{field} {{ name: "{name}" op: "{op}" {listed} {attrs} }}\n'


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def variable(name, *sizes):
    return node(name, "VariableV2", dtype="type: DT_FLOAT", shape=f"shape {{ {dims(*sizes)} }}")


def string(name, value):
    return node(name, "Const", value=f'tensor {{ dtype: DT_STRING string_val: "{value}" }}')


def saver(name, key, part="", scope="save", reshape=False):
    """A saver that restores one variable."""
    return (
        string(f"{scope}/file", "model")
        + string(f"{scope}/key", key)
        + string(f"{scope}/part", part)
        + node(
            f"{scope}/read",
            "RestoreV2",
            f"{scope}/file",
            f"{scope}/key",
            f"{scope}/part",
            dtypes="list { type: DT_FLOAT }",
        )
        + node(f"{scope}/value", "Reshape" if reshape else "Identity", f"{scope}/read")
        + node(f"{scope}/Assign", "Assign", name, f"{scope}/value")
        + node(f"{scope}/restore_all", "NoOp", f"^{scope}/Assign")
    )
