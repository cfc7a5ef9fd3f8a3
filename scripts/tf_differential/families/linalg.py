"""Matrix products, solvers, decompositions and diagonals."""

import numpy as np

from scripts.tf_differential.cases import Call, cases

_TYPES = ("float32", "float64", "complex64", "int32")
_EQUATIONS = (
    "ab,bc->ac",
    "abc,cd->abd",
    "abc,adc->abd",
    "...a,ab->...b",
    "aa->a",
    "ab->",
    "a,b->ba",
    "abc,b->c",
)
_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")


def _batch(draw):
    return draw.shape(draw.integer(0, 2), 1, 2)


def _positive_definite(draw, batch, size):
    a = draw.floats((*batch, size, size), -1, 1, draw.choice("float32", "float64"))
    return a @ a.swapaxes(-1, -2) + np.eye(size, dtype=a.dtype)


def _with_old_name(*names):
    return (*names, *(f"Batch{name}" for name in names))


@cases("MatMul", "SparseMatMul")
def mat_mul(draw, op):
    dtype = draw.choice(*_TYPES) if op == "MatMul" else "float32"
    (m, k, n), flip_a, flip_b = draw.shape(3, 0), draw.flag(), draw.flag()
    a, b = draw.array(dtype, (k, m) if flip_a else (m, k)), draw.array(dtype, (n, k) if flip_b else (k, n))
    return Call(op, a, b, transpose_a=flip_a, transpose_b=flip_b)


@cases("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(draw, op):
    dtype, batch, (m, k, n) = draw.choice(*_TYPES), _batch(draw), draw.shape(3)
    other = batch if op == "BatchMatMul" else draw.choice(batch, batch[1:], ())
    adj_x, adj_y = draw.flag(), draw.flag()
    x = draw.array(dtype, batch + ((k, m) if adj_x else (m, k)))
    y = draw.array(dtype, other + ((n, k) if adj_y else (k, n)))
    return Call(op, x, y, adj_x=adj_x, adj_y=adj_y, **({"Tout": dtype} if op.endswith("V3") else {}))


@cases("Einsum")
def einsum(draw, op):
    equation, dtype = draw.choice(*_EQUATIONS), draw.choice(*_TYPES)
    sizes = dict(zip("abcd.", draw.shape(5), strict=True))
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    return Call(op, [draw.array(dtype, tuple(map(sizes.get, term))) for term in terms], equation=equation)


@cases("Cross")
def cross(draw, op):
    shape = (*_batch(draw), 3)
    return Call(op, draw.floats(shape), draw.floats(shape))


@cases(*_with_old_name("MatrixDeterminant", "Cholesky"), "LogMatrixDeterminant")
def of_square(draw, op):
    x = _positive_definite(draw, _batch(draw), draw.integer(1, 4))
    result = Call(op, -x if draw.flag(0.2) else x)
    # Where Cholesky fails, TensorFlow leaves the upper triangle unwritten.
    return Call("MatrixBandPart", result, np.int64(-1), np.int64(0)) if "Cholesky" in op else result


@cases(*_with_old_name("MatrixInverse", "MatrixSolve", "MatrixTriangularSolve"))
def solve(draw, op):
    batch, size = _batch(draw), draw.integer(1, 4)
    a = _positive_definite(draw, batch, size)
    a += draw.floats(a.shape, 0, 0.2, a.dtype)
    right = [] if "Inverse" in op else [draw.floats((*batch, size, 2), dtype=a.dtype)]
    return Call(op, a, *right, adjoint=draw.flag(), **({"lower": draw.flag()} if "Triangular" in op else {}))


@cases(*_with_old_name("MatrixSolveLs"), rtol=1e-6, atol=1e-6)
def least_squares(draw, op):
    batch, (m, n) = _batch(draw), draw.shape(2)
    a, b = draw.array("float64", (*batch, m, n)), draw.array("float64", (*batch, m, 2))
    return Call(op, a, b, np.array(draw.choice(0.0, 0.5)), fast=draw.flag())


@cases("Qr")
def qr(draw, op):
    return Call(op, draw.array("float64", _batch(draw) + draw.shape(2)), full_matrices=draw.flag())


@cases(*_with_old_name("Svd", "SelfAdjointEigV2"))
def decompose(draw, op):
    """The vectors' signs are arbitrary, so their magnitudes are compared."""
    if "Svd" in op:
        parts = Call(op, draw.array("float64", _batch(draw) + draw.shape(2)))
        return parts[0], Call("Abs", parts[1]), Call("Abs", parts[2])
    parts = Call(op, _positive_definite(draw, _batch(draw), 3).astype("float64"))
    return parts[0], Call("Abs", parts[1])


@cases(*_with_old_name("MatrixBandPart"))
def band_part(draw, op):
    x = draw.array(draw.choice(*_TYPES), _batch(draw) + draw.shape(2))
    return Call(op, x, draw.ints((), -1, 2, "int64"), draw.ints((), -1, 2, "int64"))


@cases("Diag", "DiagPart")
def diag(draw, op):
    shape = draw.shape(draw.integer(1, 2), 1, 3)
    return Call(op, draw.array(draw.choice(*_TYPES), shape if op == "Diag" else shape * 2))


@cases(*_with_old_name("MatrixDiag", "MatrixDiagPart", "MatrixSetDiag"))
def main_diagonal(draw, op):
    x = draw.array(draw.choice(*_TYPES), _batch(draw) + draw.shape(2))
    values = [draw.array(x.dtype.name, (*x.shape[:-2], min(x.shape[-2:])))] if "Set" in op else []
    return Call(op, x, *values)


@cases(*(f"Matrix{name}V{version}" for name in ("Diag", "DiagPart", "SetDiag") for version in (2, 3)))
def diagonals(draw, op):
    rows, columns = draw.shape(2)
    x = draw.floats((*_batch(draw), rows, columns))
    k = np.sort(draw.ints((draw.integer(1, 2),), 1 - rows, columns - 1))
    align = {"align": draw.choice(*_ALIGNMENTS)} if op.endswith("V3") else {}
    packed = Call(f"MatrixDiagPart{op[-2:]}", x, k, 7.0, **align)
    if "Part" in op:
        return packed
    if "Set" in op:
        return Call(op, -x, packed, k, **align)
    return Call(op, packed, k, draw.choice(rows, -1), draw.choice(columns, -1), 3.0, **align)
