"""Compile the TensorFlow readers' schema.proto to schema.binpb. Needs `pip install grpcio-tools`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

FOLDER = Path(__file__).parent.parent / "ckptscope" / "readers" / "tensorflow"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch) / "set"
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={FOLDER}"]
        subprocess.run([*protoc, f"--descriptor_set_out={compiled}", "schema.proto"], check=True)
        (file,) = FileDescriptorSet.FromString(compiled.read_bytes()).file
    # The bare file descriptor loads without importing descriptor_pb2.
    (FOLDER / "schema.binpb").write_bytes(file.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
