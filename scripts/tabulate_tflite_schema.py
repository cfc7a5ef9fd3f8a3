"""Write TFLite's types, operators and options from the schema that LiteRT ships, as generated Python.

python -m scripts.tabulate_tflite_schema
"""

import ast
import inspect
import json
import re
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

TABLE = Path(__file__).parent.parent / "ckptscope" / "readers" / "tflite" / "schema.json"
CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Int64": "q", "Uint64": "Q"}
CODES |= {"Float32": "f"}
ENUMS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "combiner": "CombinerType",
    "type": "LSHProjectionType",
}
"""The generated code does not say which enumeration a field has. Any other field of one byte is a type."""


def members(enum):
    numbered = {number: name for name, number in vars(enum).items() if not name.startswith("_")}
    return [numbered.get(number, "") for number in range(max(numbered) + 1)]


def fields(table):
    """Each one's name, slot, `struct` code (`*` before it for a vector), default and enumeration."""
    adders = re.findall(
        rf"def {table}Add(\w+)\(builder, \w+\):\s+builder.Prepend(\w+?)Slot\((\d+),.* (\S+)\)", SOURCE
    )
    for field, kind, slot, default in adders:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()
        if kind in CODES:
            value = ast.literal_eval(default)
            enum = ENUMS.get(name, "TensorType") if kind == "Int8" else None
            yield [name, int(slot), CODES[kind], bool(value) if kind == "Bool" else value, enum]
        else:
            item = re.search(
                r"Get\(flatbuffers.number_types.(\w+)Flags",
                inspect.getsource(getattr(getattr(schema, table), field)),
            )
            yield [name, int(slot), f"*{CODES[item[1]]}" if item else "text", None, None]


SOURCE = inspect.getsource(schema)


def main():
    rows = {
        name: members(getattr(schema, name)) for name in ("BuiltinOperator", "TensorType", *ENUMS.values())
    }
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        for number, table in enumerate(members(getattr(schema, union))):
            if found := list(fields(table)):
                rows[f"{union} {number}"] = found
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
