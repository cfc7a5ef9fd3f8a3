"""Write the ONNX reader's runtime_ops.tsv: the ops that onnxruntime defines otherwise than ONNX does.

python scripts/tabulate_onnxruntime_ops.py

The table's layout is described in runtime_ops.py.
"""

from pathlib import Path

from onnx import TensorProto, defs
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

TABLE = Path(__file__).resolve().parent.parent / "ckptscope/readers/onnx/runtime_ops.tsv"


def ports(parameters):
    marks = {"Single": "", "Optional": "?", "Variadic": "*"}
    return " ".join(
        f"{each.typeStr.replace(' ', '')}={codes(each.types)}{marks[each.option.name]}" for each in parameters
    )


def codes(types):
    """None where it also takes what is no tensor."""
    names = [each.removeprefix("tensor(").removesuffix(")").upper() for each in types]
    is_known = set(names) <= set(TensorProto.DataType.keys())
    return ",".join(map(str, sorted(map(TensorProto.DataType.Value, names)))) if is_known else ""


def main():
    standard = {
        (s.domain, s.name, s.since_version, s.deprecated) for s in defs.get_all_schemas_with_history()
    }
    rows = [
        f"{s.domain}\t{s.name}\t{s.since_version}\t{ports(s.inputs)}\t{ports(s.outputs)}\n"
        for s in get_all_operator_schema()
        if not s.deprecated and (s.domain, s.name, s.since_version, False) not in standard
    ]
    TABLE.write_text("".join(sorted(set(rows))), "ascii", newline="\n")


if __name__ == "__main__":
    main()
