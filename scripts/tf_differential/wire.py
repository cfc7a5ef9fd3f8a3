"""Arrays as JSON, which passes between interpreters whose numpy versions differ.

TensorFlow 1.15's Python 3.7 imports this too.
"""

import base64

import numpy as np


def to_text(data):
    return base64.b64encode(data).decode("ascii")


def encode(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        return {"dtype": "string", "shape": list(array.shape), "data": [to_text(item) for item in items]}
    name = array.dtype[0].name if array.dtype.names else array.dtype.name  # Quantized types are records.
    return {"dtype": name, "shape": list(array.shape), "data": to_text(array.tobytes())}


def decode(encoded):
    if encoded["dtype"] == "string":
        flat = np.array([base64.b64decode(item) for item in encoded["data"]], object)
    else:
        flat = np.frombuffer(base64.b64decode(encoded["data"]), encoded["dtype"])
    return flat.reshape(encoded["shape"])
