"""A stand-in for CuPy on a machine with no GPU.

It computes with numpy, but refuses what CuPy refuses: mixing with host arrays, silent conversion to
them, strings and ml_dtypes' types, and the functions and arguments that CuPy lacks. It also
refuses what CuPy computes differently.
"""

import math
import operator
from types import ModuleType

import numpy as np

from ckptscope.runtime.backend import DeviceBackend

_NOT_IN_CUPY = {
    *(
        "block",
        "bytes_",
        "char",
        "emath",
        "errstate",
        "frompyfunc",
        "geomspace",
        "insert",
        "longdouble",
        "ma",
    ),
    *("matvec", "nanpercentile", "nanquantile", "ndenumerate", "nditer", "object_", "spacing", "str_"),
    *("strings", "unstack", "vecdot", "vecmat", "multi_dot", "matrix_norm", "vector_norm", "svdvals"),
    "random",  # CuPy has one, but all draws come from the session's stream on the host.
}
_TAKES_HOST_DATA = {"array", "asarray"}
_TAKES_NO_ARRAY = {
    "dtype",
    "finfo",
    "iinfo",
    "issubdtype",
    "promote_types",
    "broadcast_shapes",
    "result_type",
}
_GIVES_PYTHON_VALUES = {"item", "tolist", "ndim", "shape", "size", "iscomplexobj", "can_cast", "isscalar"}
_TAKES_SHAPE_SECOND = {"reshape", "broadcast_to", "transpose", "tile", "repeat", "split", "pad", "roll"}
_SCATTERS = {
    "add": {"int32", "uint32", "uint64", "float16", "float32", "float64"},
    "subtract": {"int32", "uint32"},
    "maximum": {"int32", "uint32", "uint64", "float32", "float64"},
    "minimum": {"int32", "uint32", "uint64", "float32", "float64"},
}
"""The types that CuPy's `at` takes, in every release that is supported."""
_REDUCES = {"add", "multiply", "maximum", "minimum"}


def _unwrap(value, *, host_ok=False):
    if isinstance(value, StrictArray):
        return value._host
    if isinstance(value, np.ndarray) and not host_ok:
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, host_ok=host_ok) for item in value)
    if isinstance(value, slice):
        return slice(*(_unwrap(part) for part in (value.start, value.stop, value.step)))
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return StrictArray(np.asarray(value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrap, value))
    return value


def _strict(function, name):
    def call(*args, **kwargs):
        for key in {"initial", "where"} & kwargs.keys():
            raise TypeError(f"CuPy's {name} has no argument {key!r}")
        if name in _TAKES_SHAPE_SECOND and any(isinstance(arg, StrictArray) for arg in args[1:2]):
            raise TypeError(f"CuPy's {name} takes Python numbers, not a device array")
        kinds = {arg.dtype.kind for arg in args if isinstance(arg, StrictArray)}
        if (name == "fmod" and kinds <= {*"iu"}) or (name in ("remainder", "mod") and "f" in kinds):
            raise TypeError(f"CuPy's {name} is inexact for these types")
        host_ok = name in _TAKES_HOST_DATA
        result = function(*_unwrap(args, host_ok=host_ok), **{k: _unwrap(v) for k, v in kwargs.items()})
        if host_ok and isinstance(args[0], np.ndarray):
            result = result.copy()
        return result if name in _GIVES_PYTHON_VALUES | _TAKES_NO_ARRAY else _wrap(result)

    return call


class StrictArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "biufc" or host.dtype.isbuiltin == 2:
            raise TypeError(f"the device has no type {host.dtype}")
        self._host = host

    def get(self):
        return self._host.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to a host array implicitly")

    def __getattr__(self, name):
        if name.startswith("_") or name in _NOT_IN_CUPY:
            raise AttributeError(name)
        attribute = getattr(self._host, name)
        if not callable(attribute):
            return _wrap(attribute) if isinstance(attribute, np.ndarray) else attribute
        return lambda *args, **kwargs: _strict(getattr(np.ndarray, name), name)(self, *args, **kwargs)

    def __getitem__(self, index):
        return _wrap(self._host[_unwrap(index, host_ok=True)])

    def __setitem__(self, index, value):
        self._host[_unwrap(index, host_ok=True)] = _unwrap(value)

    def __iter__(self):
        return map(_wrap, self._host)

    def __repr__(self):
        return f"Strict{self._host!r}"


def _define_operators():
    for name in ("len", "bool", "int", "float", "complex"):
        setattr(StrictArray, f"__{name}__", lambda self, name=name: getattr(self._host, f"__{name}__")())
    for name in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
        setattr(StrictArray, f"__{name}__", _strict(getattr(operator, name), name))
    binary = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
    for name in (*binary, "lshift", "rshift"):
        forward = _strict(getattr(operator, f"__{name}__"), name)
        setattr(StrictArray, f"__{name}__", forward)
        setattr(StrictArray, f"__r{name}__", lambda self, other, forward=forward: forward(other, self))
        setattr(StrictArray, f"__i{name}__", _strict(getattr(operator, f"__i{name}__"), name))


_define_operators()


class _StrictUfunc:
    def __init__(self, ufunc):
        self._ufunc = ufunc

    def __call__(self, *args, **kwargs):
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("CuPy's ufuncs take arrays and numbers, not lists")
        return _strict(self._ufunc, self._ufunc.__name__)(*args, **kwargs)

    def at(self, array, *args):
        if array.dtype.name not in _SCATTERS.get(self._ufunc.__name__, ()):
            raise TypeError(f"CuPy has no {self._ufunc.__name__}.at for {array.dtype}")
        return _strict(self._ufunc.at, "at")(array, *args)

    def __getattr__(self, method):
        allowed = {
            "reduce": _REDUCES,
            "accumulate": {"add", "multiply"},
            "reduceat": {"add"},
        }
        if method != "outer" and self._ufunc.__name__ not in allowed.get(method, ()):
            raise NotImplementedError(f"CuPy has no {self._ufunc.__name__}.{method}")
        return _strict(getattr(self._ufunc, method), method)


class _ElementwiseKernel:
    """Evaluates a fused formula, which is both C++ and Python."""

    def __init__(self, inputs, output, statement, name):
        self._names = [parameter.split()[1] for parameter in inputs.split(",")]
        self._formula = statement.removeprefix(f"{output.split()[1]} = ")

    def __call__(self, *arrays):
        (dtype,) = {array.dtype for array in arrays}
        names = dict(zip(self._names, _unwrap(arrays), strict=False))
        erf = np.vectorize(math.erf, [dtype])
        result = _wrap(
            eval(self._formula, {"T": dtype.type, "exp": np.exp, "sqrt": np.sqrt, "erf": erf}, names)
        )
        for out in arrays[len(names) :]:
            out[...] = result
        return result


class StrictModule:
    ndarray = StrictArray
    ElementwiseKernel = _ElementwiseKernel

    def __init__(self, module=np):
        self._module = module

    def __getattr__(self, name):
        if name in _NOT_IN_CUPY:
            raise AttributeError(f"CuPy has no {name}")
        attribute = getattr(self._module, name)
        if isinstance(attribute, ModuleType):
            return StrictModule(attribute)
        if isinstance(attribute, np.ufunc):
            return _StrictUfunc(attribute)
        return (
            _strict(attribute, name) if callable(attribute) and not isinstance(attribute, type) else attribute
        )


def strict_backend(**options):
    """By default even shapes go to the device, so that every op that needs them on the host must say so."""
    return DeviceBackend("stand-in", StrictModule(), **{"host_size": -1, **options})
