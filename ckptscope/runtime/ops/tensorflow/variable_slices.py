"""Reading and updating parts of a variable, with the ops that do so for plain tensors."""

from ckptscope.runtime.arrays import Array, HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import indexing
from ckptscope.runtime.ops.tensorflow.indexing import Policy, as_coordinates, gather_nd
from ckptscope.runtime.ops.tensorflow.slicing import strided_slice_update
from ckptscope.runtime.ops.tensorflow.variables import ASSIGNS, require_cell
from ckptscope.runtime.registry import tf_op
from ckptscope.runtime.state import Cell

tf_op("ResourceGatherNd", widen=False, ignore=("dtype",))(gather_nd)


@tf_op("ResourceGather", widen=False, streamed=("resource",), ignore=("dtype", "validate_indices"))
def gather(ctx: OpContext, resource: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    axis = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return indexing.gather(ctx.xp, resource, indices, axis, batch_dims=axis)


def _register_scatters(name: str, reduction: indexing.Reduction) -> None:
    @tf_op(f"Scatter{name}", f"ResourceScatter{name}", **ASSIGNS)
    def scatter(ctx: OpContext, ref: Cell, indices: Array, updates: Array) -> Cell:
        ref.write(indexing.scatter_rows(ctx.xp, ctx.asarray(require_cell(ref)), indices, updates, reduction))
        return ref

    def scatter_nd(
        ctx: OpContext, ref: Cell, indices: Array, updates: Array, *, bad_indices_policy: Policy = ""
    ) -> Cell:
        old = ctx.asarray(require_cell(ref))
        ref.write(indexing.scatter_nd(ctx.xp, old, as_coordinates(indices), updates, reduction))
        return ref

    if reduction not in ("mul", "div"):
        tf_op(f"ScatterNd{name}", f"ResourceScatterNd{name}", **ASSIGNS)(scatter_nd)


_register_scatters("Update", "none")
_register_scatters("Add", "add")
_register_scatters("Sub", "sub")
_register_scatters("Mul", "mul")
_register_scatters("Div", "div")
_register_scatters("Max", "max")
_register_scatters("Min", "min")


@tf_op(
    "StridedSliceAssign",
    "ResourceStridedSliceAssign",
    cells=("ref",),
    host=("begin", "end", "strides"),
    widen=False,
    ignore=("T", "Index"),
)
def assign_slice(
    ctx: OpContext,
    ref: Cell,
    begin: HostArray,
    end: HostArray,
    strides: HostArray,
    value: Array,
    **masks: int,
) -> Cell:
    ref.write(strided_slice_update(ctx, ctx.asarray(require_cell(ref)), begin, end, strides, value, **masks))
    return ref
