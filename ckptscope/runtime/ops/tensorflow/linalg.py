"""Matrix products, solvers and decompositions. The `Batch` names are those of TensorFlow 0.x."""

import numpy as np

from ckptscope.model import DType
from ckptscope.runtime.arrays import Array, HostArray, OpError, is_float
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import linalg
from ckptscope.runtime.kernels.arithmetic import conjugate
from ckptscope.runtime.registry import tf_op


def _adjoint(x: Array, wanted: bool = True) -> Array:
    linalg.check_matrices(x)
    return conjugate(x).swapaxes(-1, -2) if wanted else x


@tf_op("MatMul", streamed=("b",), ignore=("grad_a", "grad_b"))
@tf_op("SparseMatMul", ignore=("a_is_sparse", "b_is_sparse", "Ta", "Tb"), wide_outputs=(0,))
def mat_mul(
    ctx: OpContext, a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False
) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise OpError("its inputs must be matrices")
    return linalg.matmul(ctx.xp, a.T if transpose_a else a, b.T if transpose_b else b)


@tf_op("BatchMatMul", ignore=("grad_x", "grad_y"))
def batch_mat_mul(ctx: OpContext, x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    if x.shape[:-2] != y.shape[:-2]:
        raise OpError("its inputs must have the same batch axes")
    return batch_mat_mul_v2(ctx, x, y, adj_x=adj_x, adj_y=adj_y)


@tf_op("BatchMatMulV2", ignore=("grad_x", "grad_y"))
def batch_mat_mul_v2(
    ctx: OpContext, x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False
) -> Array:
    return linalg.matmul(ctx.xp, _adjoint(x, adj_x), _adjoint(y, adj_y))


@tf_op("BatchMatMulV3", ignore=("grad_x", "grad_y", "Ta", "Tb"))
def batch_mat_mul_v3(
    ctx: OpContext, x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Array:
    dtype = Tout.to_numpy()
    if not is_float(dtype):  # Small integers are multiplied in the wider type of the result.
        x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
    return batch_mat_mul_v2(ctx, x, y, adj_x=adj_x, adj_y=adj_y)


@tf_op("Einsum")
def einsum(ctx: OpContext, first: Array, *others: Array, equation: str) -> Array:
    return linalg.einsum(ctx.xp, equation, (first, *others))


@tf_op("Cross")
def cross(ctx: OpContext, a: Array, b: Array) -> Array:
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise OpError("its inputs must have one shape, whose last size is 3")
    return ctx.xp.cross(a, b)


@tf_op("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(ctx: OpContext, x: Array) -> Array:
    linalg.check_matrices(x, square=True)
    return ctx.xp.linalg.det(x)


@tf_op("LogMatrixDeterminant", cpu_only=True)
def log_determinant(ctx: OpContext, x: HostArray) -> tuple[HostArray, HostArray]:
    sign, logarithm = np.linalg.slogdet(x)
    return sign, logarithm.astype(x.dtype)


# The rest run on the host, where a singular matrix is an error. CuPy gives NaN for it instead.
@tf_op("MatrixInverse", "BatchMatrixInverse", cpu_only=True)
def inverse(ctx: OpContext, x: HostArray, *, adjoint: bool = False) -> HostArray:
    return np.linalg.inv(_adjoint(x, adjoint))


@tf_op("MatrixSolve", "BatchMatrixSolve", cpu_only=True)
def solve(ctx: OpContext, a: HostArray, b: HostArray, *, adjoint: bool = False) -> HostArray:
    linalg.check_matrices(b)
    return np.linalg.solve(_adjoint(a, adjoint), b)


@tf_op("MatrixTriangularSolve", "BatchMatrixTriangularSolve", cpu_only=True)
def triangular_solve(
    ctx: OpContext, a: HostArray, b: HostArray, *, lower: bool = True, adjoint: bool = False
) -> HostArray:
    return solve(ctx, np.tril(a) if lower else np.triu(a), b, adjoint=adjoint)


@tf_op("MatrixSolveLs", "BatchMatrixSolveLs", cpu_only=True)
def least_squares(
    ctx: OpContext, a: HostArray, b: HostArray, penalty: HostArray, *, fast: bool = True
) -> HostArray:
    """Only the fast method applies the penalty."""
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    if fast:
        gains = values / (values * values + penalty.astype(values.dtype))
    else:
        noise = values[..., :1] * np.finfo(a.dtype).eps * min(a.shape[-2:])
        gains = np.where(values > noise, 1 / values, 0)
    return _adjoint(vh) @ (gains[..., None] * (_adjoint(u) @ b))


@tf_op("Cholesky", "BatchCholesky", cpu_only=True)
def cholesky(ctx: OpContext, x: HostArray) -> HostArray:
    """A matrix that is not positive definite gives a triangle of NaN."""
    linalg.check_matrices(x, square=True)
    result = np.empty_like(x)
    for at in np.ndindex(x.shape[:-2]):
        try:
            result[at] = np.linalg.cholesky(x[at])
        except np.linalg.LinAlgError:
            result[at] = np.tril(np.full_like(x[at], np.nan))
    return result


@tf_op("Qr", cpu_only=True)
def qr(ctx: OpContext, x: HostArray, *, full_matrices: bool = False) -> tuple[HostArray, HostArray]:
    q, r = np.linalg.qr(x, "complete" if full_matrices else "reduced")
    return q, r


@tf_op("Svd", "BatchSvd", cpu_only=True)
def svd(
    ctx: OpContext, x: HostArray, *, compute_uv: bool = True, full_matrices: bool = False
) -> tuple[HostArray, ...]:
    """Each pair of singular vectors has an arbitrary sign, which need not be TensorFlow's."""
    if not compute_uv:
        return np.linalg.svd(x, compute_uv=False).astype(x.dtype), np.empty(0, x.dtype), np.empty(0, x.dtype)
    u, values, vh = np.linalg.svd(x, full_matrices)
    return values.astype(x.dtype), u, _adjoint(vh)


@tf_op("SelfAdjointEigV2", "BatchSelfAdjointEigV2", cpu_only=True)
def self_adjoint_eig(ctx: OpContext, x: HostArray, *, compute_v: bool = True) -> tuple[HostArray, ...]:
    """Each eigenvector has an arbitrary sign, which need not be TensorFlow's."""
    values, vectors = np.linalg.eigh(x)
    return values.astype(x.dtype), vectors if compute_v else np.empty(0, x.dtype)
