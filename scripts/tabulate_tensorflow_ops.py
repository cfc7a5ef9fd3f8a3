"""Write the TensorFlow readers' op_signatures.tsv from the op registries of real TensorFlow.

    python scripts/tabulate_tensorflow_ops.py PYTHON_WITH_TENSORFLOW_1_15 PYTHON_WITH_TENSORFLOW_2

Where both define an op, the later one wins. The table's layout is described in op_signatures.py.
"""

import os
import subprocess
import sys
import tempfile

TABLE = os.path.join(
    os.path.dirname(__file__), "..", "ckptscope", "readers", "tensorflow", "op_signatures.tsv"
)


def dump_registry(path):
    """Runs in an interpreter that has TensorFlow."""
    import tensorflow as tf
    from tensorflow.python.client import session

    if tf.__version__.startswith("1."):
        # These register their ops when they are first used.
        _ = tf.contrib.rnn, tf.contrib.seq2seq, tf.contrib.layers, tf.contrib.image, tf.contrib.cudnn_rnn
    api = session.tf_session
    with open(path, "wb") as file:
        file.write(api.TF_GetBuffer(api.TF_GetAllOpList()))


def main(pythons):
    from ckptscope.readers.tensorflow.op_signatures import OpSignature
    from ckptscope.readers.tensorflow.schema import parse

    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "ops")
        for python in pythons:
            subprocess.run([python, __file__, "--dump", path], check=True)
            with open(path, "rb") as file:
                for op in parse("OpList", file.read(), where=python).op:
                    rows[op.name] = row(OpSignature.from_op_def(op))
    with open(TABLE, "w", encoding="ascii", newline="\n") as table:
        table.writelines(f"{name}\t{rows[name]}\n" for name in sorted(rows))


def row(signature):
    outputs = (",".join(map(str, output)) for output in signature.outputs)
    return " ".join(["stateful" if signature.is_stateful else "pure", *outputs])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--dump"]:
        dump_registry(sys.argv[2])
    else:
        main(sys.argv[1:])
