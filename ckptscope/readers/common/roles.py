"""What tensors are for, judged by the names that frameworks give them, where no graph tells."""

import re
from collections.abc import Iterator, Mapping

from ckptscope.model import DType, Kind, Role, Tensor, Usage

_SLOTS = frozenset(
    """Adadelta Adagrad AdagradDA Adafactor Adam AdaMax AdamW AdamWeightDecay AMSGrad Ftrl LAMB LARS
    LARSOptimizer LazyAdam Momentum MomentumW Nadam ProximalAdagrad RMSProp adam_m adam_v adafactor_m
    adafactor_v adafactor_vc adafactor_vr slot_v slot_vc slot_vr
    acc_delta exp_avg exp_avg_sq exp_inf grad_avg max_exp_avg_sq momentum_buffer square_avg""".split()  # noqa: SIM905
)
_SLOTS_IF_OWNED = frozenset(
    "accum_grad accum_var accumulator linear m mg momentum rms v velocity vhat".split()  # noqa: SIM905
)
"""Plain words, which mean a slot only below the name of a tensor of the same shape."""
_SETTINGS = frozenset(
    """beta1_power beta2_power beta_1 beta_2 current_loss_scale decay good_steps learning_rate loss_scale lr
    momentum rho""".split()  # noqa: SIM905
)
_STATISTICS = frozenset(
    """EMA ExponentialMovingAverage biased moving_avg moving_mean moving_stddev moving_var
    moving_variance pop_mean pop_var pop_variance renorm_mean renorm_stddev running_mean
    running_var""".split()  # noqa: SIM905
)
_COUNTERS = frozenset(
    """Global_Step Training_step epoch global_step globalStep iter iteration iterations local_step
    num_batches_tracked save_counter step steps train_step""".split()  # noqa: SIM905
)
_BUFFERS = frozenset(
    """attention_mask attn_mask bias_mask causal_mask cos_cached freqs_cis inv_freq masked_bias
    original_inv_freq sin_cached tril weight_mask""".split()  # noqa: SIM905
)
"""Masks and tables of positions, which a model computes and does not learn."""
_KNOWN = _SLOTS | _SLOTS_IF_OWNED | _STATISTICS | _SETTINGS | _COUNTERS | _BUFFERS
_AVERAGES = tuple(
    f"{outer}{name}."
    for outer in ("", "state_dict.")
    for name in """current_model_state ema ema_model ema_state ema_state_dict model_ema state_dict_ema
    swa_model swa_state_dict""".split()  # noqa: SIM905
)
"""Scopes that hold a model a second time. Lightning's `current_model_state` is the one before averaging."""
_OPTIMIZER_SCOPE = re.compile(
    r"(?:optimizer|optim)(?:s|_states?|_state_dict|_weights)?[./]|(?:\w+\.)?opt_state[./]"
)
_NOT_NUMBERS = frozenset({Kind.STRING, Kind.OPAQUE, Kind.BOOL})
_INTEGERS = frozenset({Kind.INT, Kind.UINT})
_MAX_SCOPES = 8
_PARAMETER = Role.PARAMETER  # Looking it up in its class, for each tensor, would add a third to the time.
_USAGES = {role: Usage(role) for role in Role}


def guess_usage(tensors: Mapping[str, Tensor], *, averages: bool = True) -> dict[str, Usage]:
    """`Model.usage` for these tensors: an entry for each that is no parameter."""
    usage = {}
    for name, tensor in tensors.items():
        word = _last_word(name)
        role = _role(name, word, tensor.dtype, tensor.shape)
        may_be_owned = word in _KNOWN and word not in _COUNTERS and role is not Role.OTHER
        owner = _find_owner(tensor, tensors) if may_be_owned else None
        if owner is not None and (word in _SLOTS or word in _SLOTS_IF_OWNED):
            usage[name] = Usage(Role.OPTIMIZER, owner)
        elif role is not _PARAMETER:
            usage[name] = _USAGES[role]
    return usage | averaged_copies(tensors, usage) if averages else usage


def averaged_copies(tensors: Mapping[str, Tensor], usage: Mapping[str, Usage]) -> dict[str, Usage]:
    """The usage of a second copy of the parameters. An average that is saved alone is the model."""
    copies = [name for name in tensors if name.startswith(_AVERAGES) and name not in usage]
    return dict.fromkeys(copies, _USAGES[Role.STATISTIC]) if len(copies) + len(usage) < len(tensors) else {}


def guess_role(name: str, dtype: DType, shape: tuple[int | None, ...]) -> Role:
    """The role of one tensor or variable, seen alone."""
    return _role(name, _last_word(name), dtype, shape)


def _role(name: str, word: str, dtype: DType, shape: tuple[int | None, ...]) -> Role:
    if dtype.kind in _NOT_NUMBERS:
        return Role.OTHER
    if word in _KNOWN and (role := _role_by_word(word, is_scalar=shape in ((), (1,)))):
        return role
    if len(shape) == 4 and word in ("bias", "mask") and shape[:2] == (1, 1) and shape[2] == shape[3] != 1:
        return Role.OTHER  # GPT-2 and its heirs call their causal mask `bias`.
    if _OPTIMIZER_SCOPE.match(name):
        return Role.OPTIMIZER
    if "batch_stats." in name:  # Flax's collection.
        return Role.STATISTIC
    # Narrow integers are quantized weights; wide ones are ids and sizes, unless weights are packed in them.
    if dtype.kind in _INTEGERS and dtype.bits > 16 and not word.endswith("weight"):
        return Role.OTHER if shape else Role.COUNTER
    return _PARAMETER


def _role_by_word(word: str, *, is_scalar: bool) -> Role | None:
    if word in _SLOTS or (is_scalar and word in _SETTINGS):
        return Role.OPTIMIZER
    if is_scalar and word in _COUNTERS:
        return Role.COUNTER
    return Role.STATISTIC if word in _STATISTICS else Role.OTHER if word in _BUFFERS else None


def _last_word(name: str) -> str:
    """`Adam` of `fc/W/Adam_1:0`, and `running_var` of `bn.running_var`."""
    word = name.rpartition("/")[2].rpartition(".")[2].removesuffix(":0")
    if word in _KNOWN or "_" not in word:
        return word
    stem, _, number = word.rpartition("_")
    return stem if number.isdigit() else word


def possible_owners(slot: str) -> Iterator[str]:
    """A slot is `[scopes/]owner/word`: the scopes are those that were open when the optimizer was made."""
    name = slot.rpartition("/")[0]
    for _ in range(_MAX_SCOPES):
        yield name
        name = name.partition("/")[2]


def _find_owner(slot: Tensor, tensors: Mapping[str, Tensor]) -> str | None:
    suffix = ":0" if slot.name.endswith(":0") else ""
    keys = (name + suffix for name in possible_owners(slot.name))
    return next((key for key in keys if key in tensors and tensors[key].shape == slot.shape), None)
