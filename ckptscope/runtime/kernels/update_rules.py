"""Optimizers' update rules: from a variable and its slots to their new values.

Parameters come in the order of the inputs of TensorFlow's `Apply` ops.
"""

from typing import TypeAlias

from ckptscope.runtime.arrays import Array, ArrayModule

State: TypeAlias = tuple[Array, ...]
"""The variable, then its slots."""


def gradient_descent(xp: ArrayModule, var: Array, lr: Array, grad: Array) -> State:
    return (var - lr * grad,)


def _shrink(xp: ArrayModule, var: Array, lr: Array, l1: Array, l2: Array) -> Array:
    """The proximal step of L1 and L2 regularization."""
    return xp.sign(var) * xp.maximum(abs(var) - lr * xp.maximum(l1, 0), 0) / (1 + lr * l2)


def proximal_descent(xp: ArrayModule, var: Array, lr: Array, l1: Array, l2: Array, grad: Array) -> State:
    return (_shrink(xp, var - lr * grad, lr, l1, l2),)


def momentum(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    lr: Array,
    grad: Array,
    decay: Array,
    *,
    use_nesterov: bool = False,
) -> State:
    accum = accum * decay + grad
    return var - lr * (grad + accum * decay if use_nesterov else accum), accum


def keras_momentum(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    lr: Array,
    grad: Array,
    decay: Array,
    *,
    use_nesterov: bool = False,
) -> State:
    accum = accum * decay - lr * grad
    return var + (accum * decay - lr * grad if use_nesterov else accum), accum


def adagrad(
    xp: ArrayModule, var: Array, accum: Array, lr: Array, grad: Array, *, update_slots: bool = True
) -> State:
    return adagrad_with_epsilon(xp, var, accum, lr, 0, grad, update_slots=update_slots)


def adagrad_with_epsilon(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    lr: Array,
    epsilon: Array,
    grad: Array,
    *,
    update_slots: bool = True,
) -> State:
    accum = accum + grad * grad if update_slots else accum
    return var - lr * grad / (xp.sqrt(accum) + epsilon), accum


def proximal_adagrad(
    xp: ArrayModule, var: Array, accum: Array, lr: Array, l1: Array, l2: Array, grad: Array
) -> State:
    accum = accum + grad * grad
    rate = lr / xp.sqrt(accum)
    return _shrink(xp, var - rate * grad, rate, l1, l2), accum


def adagrad_dual_averaging(
    xp: ArrayModule,
    var: Array,
    total: Array,
    squares: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    step: Array,
) -> State:
    total, squares, step = total + grad, squares + grad * grad, step.astype(var.dtype)
    shrunk = xp.sign(total) * xp.maximum(abs(total) - step * xp.maximum(l1, 0), 0)
    return -lr * shrunk / (l2 * step * lr + xp.sqrt(squares)), total, squares


def adadelta(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    updates: Array,
    lr: Array,
    rho: Array,
    epsilon: Array,
    grad: Array,
) -> State:
    accum = accum * rho + grad * grad * (1 - rho)
    update = xp.sqrt(updates + epsilon) / xp.sqrt(accum + epsilon) * grad
    return var - lr * update, accum, updates * rho + update * update * (1 - rho)


def _average(old: Array, new: Array, decay: Array) -> Array:
    return old + (new - old) * (1 - decay)


def adam(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    use_nesterov: bool = False,
) -> State:
    m, v = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    rate = lr * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * rate / (xp.sqrt(v) + epsilon), m, v


def amsgrad(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    largest: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> State:
    m, v = _average(m, grad, beta1), _average(v, grad * grad, beta2)
    largest = xp.maximum(largest, v)
    rate = lr * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
    return var - m * rate / (xp.sqrt(largest) + epsilon), m, v, largest


def adamax(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    beta1_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> State:
    m, v = _average(m, grad, beta1), xp.maximum(beta2 * v, abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


def rms_prop(
    xp: ArrayModule,
    var: Array,
    ms: Array,
    mom: Array,
    lr: Array,
    rho: Array,
    decay: Array,
    epsilon: Array,
    grad: Array,
) -> State:
    ms = _average(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / xp.sqrt(ms + epsilon)
    return var - mom, ms, mom


def centered_rms_prop(
    xp: ArrayModule,
    var: Array,
    mg: Array,
    ms: Array,
    mom: Array,
    lr: Array,
    rho: Array,
    decay: Array,
    epsilon: Array,
    grad: Array,
) -> State:
    mg, ms = _average(mg, grad, rho), _average(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / xp.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


def ftrl(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    lr_power: Array,
    *,
    multiply_linear_by_lr: bool = False,
) -> State:
    return ftrl_with_shrinkage(
        xp, var, accum, linear, grad, lr, l1, l2, 0, lr_power, multiply_linear_by_lr=multiply_linear_by_lr
    )


def ftrl_with_shrinkage(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    shrinkage: Array,
    lr_power: Array,
    *,
    multiply_linear_by_lr: bool = False,
) -> State:
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    grown = accum + grad * grad
    root = grown**-lr_power
    linear = linear + ((grad + 2 * shrinkage * var) * scale - (root - accum**-lr_power) / divisor * var)
    solution = (l1 * scale * xp.sign(linear) - linear) / (root / divisor + 2 * l2 * scale)
    return xp.where(abs(linear) > l1 * scale, solution, 0), grown, linear


def add_sign(
    xp: ArrayModule,
    var: Array,
    m: Array,
    lr: Array,
    alpha: Array,
    sign_decay: Array,
    beta: Array,
    grad: Array,
) -> State:
    m = _average(m, grad, beta)
    return var - lr * (alpha + sign_decay * xp.sign(grad) * xp.sign(m)) * grad, m


def power_sign(
    xp: ArrayModule,
    var: Array,
    m: Array,
    lr: Array,
    logbase: Array,
    sign_decay: Array,
    beta: Array,
    grad: Array,
) -> State:
    m = _average(m, grad, beta)
    return var - lr * xp.exp(logbase * sign_decay * xp.sign(grad) * xp.sign(m)) * grad, m
