import numpy as np
import pytest

from ckptscope.model import Role, Tensor
from ckptscope.readers.common.roles import guess_usage

MATRIX, SCALAR = np.zeros((2, 2), "f4"), np.float32(0)


@pytest.mark.parametrize(
    ("name", "values", "role", "owner"),
    [
        ("fc/W/Adam_1", MATRIX, Role.OPTIMIZER, "fc/W"),
        ("OptimizeLoss/fc/W/Momentum", MATRIX, Role.OPTIMIZER, "fc/W"),
        ("training/Adam/fc/W/v", MATRIX, Role.OPTIMIZER, "fc/W"),
        ("attention/v", MATRIX, Role.PARAMETER, None),
        ("Adam/beta_1", SCALAR, Role.OPTIMIZER, None),
        ("bn/beta_1", MATRIX, Role.PARAMETER, None),
        ("optimizer.state.0.exp_avg", MATRIX, Role.OPTIMIZER, None),
        ("bn.running_var", MATRIX, Role.STATISTIC, None),
        ("fc/W/ExponentialMovingAverage", MATRIX, Role.STATISTIC, None),
        ("bn.num_batches_tracked", np.int64(3), Role.COUNTER, None),
        ("embeddings.position_ids", np.arange(4), Role.OTHER, None),
        ("q_proj.qweight", MATRIX.astype("i4"), Role.PARAMETER, None),
    ],
)
def test_roles_follow_the_frameworks_names(name, values, role, owner):
    tensors = {key: Tensor.from_array(key, each) for key, each in {"fc/W": MATRIX, name: values}.items()}
    usage = guess_usage(tensors).get(name)
    assert ((usage.role, usage.owner) if usage else (Role.PARAMETER, None)) == (role, owner)
