"""Write the ONNX reader's schema.binpb: the names, numbers and types of the installed onnx's fields."""

from pathlib import Path

import onnx

SCHEMA = Path(__file__).parent.parent / "ckptscope" / "readers" / "onnx" / "schema.binpb"

if __name__ == "__main__":
    SCHEMA.write_bytes(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
