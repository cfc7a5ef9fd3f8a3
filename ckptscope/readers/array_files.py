"""Files of one array: numpy's `.npy`, and the `.pb` of ONNX's test data."""

from ckptscope.model import Tensor
from ckptscope.readers.numpy_files import read_arrays
from ckptscope.sources import Location


def read_array(location: Location) -> Tensor:
    """Its name is empty unless the file states one."""
    if location.name.lower().endswith(".pb"):
        from ckptscope.readers.onnx.test_data import read_tensor

        return read_tensor(location)
    (values,) = read_arrays(location, "npy").values()
    return Tensor.from_array("", values)
