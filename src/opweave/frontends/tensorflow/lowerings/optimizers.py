"""The steps of TensorFlow's optimisers, as training signatures hold them.

A rule takes the values of a weight and its slots, then the op's other inputs, and returns the new
values. `_step` makes the four ops of a rule: for resources or references, and dense or sparse.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, write
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import Ref, lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar
from opweave.frontends.tensorflow.lowerings.elementwise import sign

State: TypeAlias = Sequence[Tensor]
Rule: TypeAlias = Callable[..., State]


def _step(
    name: str, count: int, *, sparse: bool = True, references: bool = True
) -> Callable[[Rule], Rule]:
    """Register a rule whose first `count` inputs are variables."""

    def register(rule: Rule) -> Rule:
        for prefix, kind in [("Resource", Variable), ("", Ref)][: 1 + references]:
            lowers(f"{prefix}Apply{name}")(_lowering(rule, count, kind, is_sparse=False))
            if sparse:
                lowers(f"{prefix}SparseApply{name}")(_lowering(rule, count, kind, is_sparse=True))
        return rule

    return register


def _lowering(rule: Rule, count: int, kind: type, *, is_sparse: bool) -> Callable[..., Any]:
    schema = list(inspect.signature(rule).parameters.values())
    schema[:count] = [parameter.replace(annotation=kind) for parameter in schema[:count]]
    names = [parameter.name for parameter in schema]
    grad_name = "grad" if "grad" in names else "delta"
    if is_sparse:
        after = names.index(grad_name) + 1
        schema.insert(after, schema[after - 1].replace(name="indices"))

    def lowering(*inputs: Any, **attrs: Any) -> Ref | None:
        variables = [x.variable if isinstance(x, Ref) else x for x in inputs[:count]]
        given = {each.name: x for each, x in zip(schema[count:], inputs[count:], strict=False)}
        grad, indices = given.pop(grad_name), given.pop("indices", None)
        numbers = {key: scalar(f"input {key}", x) for key, x in given.items()}

        def advance(state: State, grad: Tensor) -> State:
            grad, *state = ops.same_type("An optimiser's step", grad, *state)
            message = "A gradient or slot of {} does not fit a variable of {}."
            shape = state[0].type.shape
            grad, *state = (
                ops.conform(x, shape, message, x.type, state[0].type) for x in (grad, *state)
            )
            return rule(*state, **{grad_name: grad}, **numbers, **attrs)

        old = [variable.read() for variable in variables]
        new = advance(old, grad) if indices is None else _by_rows(advance, old, grad, indices)
        for variable, value in zip(variables, new, strict=True):
            write(variable, value)
        return inputs[0] if kind is Ref else None

    lowering.__signature__ = inspect.Signature(schema)  # type: ignore[attr-defined]
    return lowering


def _by_rows(
    advance: Callable[[State, Tensor], State], old: State, grad: Tensor, indices: Tensor
) -> State:
    """A row that is named twice takes two steps, so the rows go one at a time."""
    expect_rank(indices, "indices", 1)
    if not all(x.ndim for x in old):
        raise ShapeError("A scalar variable has no rows to update.")
    for x in old:
        ops.check_indices(indices, x.type.shape[0])

    def update(state: list[Tensor], given: list[Tensor]) -> tuple[State, State]:
        index, row_grad = given
        rows = advance([ops.gather(x, index, clamp=True) for x in state], row_grad)
        return [ops.scatter(x, index, row) for x, row in zip(state, rows, strict=True)], []

    return ops.scan(update, old, [ops.as_indices(indices), grad])[0]


def _toward(average: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    return average + (value - average) * (1 - decay)


def _shrunk(x: Tensor, amount: Tensor) -> Tensor:
    return sign(x) * ops.maximum(abs(x) - amount, 0)


@_step("GradientDescent", 1, sparse=False)
def gradient_descent(var: Tensor, alpha: Tensor, delta: Tensor) -> State:
    return [var - delta * alpha]


@_step("ProximalGradientDescent", 1)
def proximal_descent(var: Tensor, alpha: Tensor, l1: Tensor, l2: Tensor, delta: Tensor) -> State:
    return [_shrunk(var - delta * alpha, alpha * l1) / (1 + l2 * alpha)]


@_step("Momentum", 2)
def momentum_step(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    grad: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
) -> State:
    accum = accum * momentum + grad
    return var - (grad + accum * momentum if use_nesterov else accum) * lr, accum


@_step("KerasMomentum", 2, references=False)
def keras_momentum(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    grad: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
) -> State:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@_step("AdagradV2", 2)
def adagrad_v2(
    var: Tensor,
    accum: Tensor,
    lr: Tensor,
    epsilon: Tensor,
    grad: Tensor,
    *,
    update_slots: bool = True,
) -> State:
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / (ops.sqrt(accum) + epsilon), accum


@_step("Adagrad", 2)
def adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, *, update_slots: bool = True
) -> State:
    epsilon = ops.zeros((), dtype=var.dtype)
    return adagrad_v2(var, accum, lr, epsilon, grad, update_slots=update_slots)


@_step("ProximalAdagrad", 2)
def proximal_adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor
) -> State:
    accum = accum + grad * grad
    return *proximal_descent(var, lr / ops.sqrt(accum), l1, l2, grad), accum


@_step("AdagradDA", 3)
def adagrad_dual_averaging(
    var: Tensor,
    gradient_accumulator: Tensor,
    gradient_squared_accumulator: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    global_step: Tensor,
) -> State:
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + grad * grad
    steps = ops.astype(global_step, var.dtype)
    return -lr * _shrunk(total, steps * l1) / (l2 * steps * lr + ops.sqrt(squares)), total, squares


@_step("Adadelta", 3)
def adadelta(
    var: Tensor,
    accum: Tensor,
    accum_update: Tensor,
    lr: Tensor,
    rho: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> State:
    accum = _toward(accum, grad * grad, rho)
    update = ops.sqrt(accum_update + epsilon) / ops.sqrt(accum + epsilon) * grad
    return var - update * lr, accum, _toward(accum_update, update * update, rho)


@_step("RMSProp", 3)
def rms_prop(
    var: Tensor,
    ms: Tensor,
    mom: Tensor,
    lr: Tensor,
    rho: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> State:
    ms = _toward(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / ops.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_step("CenteredRMSProp", 4)
def centered_rms_prop(
    var: Tensor,
    mg: Tensor,
    ms: Tensor,
    mom: Tensor,
    lr: Tensor,
    rho: Tensor,
    momentum: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> State:
    mg = _toward(mg, grad, rho)
    var, ms, mom = rms_prop(var, ms, mom, lr, rho, momentum, epsilon - mg * mg, grad)
    return var, mg, ms, mom


@_step("Adam", 3, sparse=False)
def adam(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
    *,
    use_nesterov: bool = False,
) -> State:
    rate = lr * ops.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    direction = _toward(m, grad, beta1) if use_nesterov else m
    return var - direction * rate / (ops.sqrt(v) + epsilon), m, v


@_step("AdamWithAmsgrad", 4, sparse=False, references=False)
def amsgrad(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    vhat: Tensor,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> State:
    rate = lr * ops.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    vhat = ops.maximum(vhat, v)
    return var - m * rate / (ops.sqrt(vhat) + epsilon), m, v, vhat


@_step("AdaMax", 3, sparse=False)
def ada_max(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    grad: Tensor,
) -> State:
    m, v = _toward(m, grad, beta1), ops.maximum(beta2 * v, abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@_step("AddSign", 2, sparse=False)
def add_sign(
    var: Tensor,
    m: Tensor,
    lr: Tensor,
    alpha: Tensor,
    sign_decay: Tensor,
    beta: Tensor,
    grad: Tensor,
) -> State:
    m = _toward(m, grad, beta)
    return var - lr * (alpha + sign_decay * sign(grad) * sign(m)) * grad, m


@_step("PowerSign", 2, sparse=False)
def power_sign(
    var: Tensor,
    m: Tensor,
    lr: Tensor,
    logbase: Tensor,
    sign_decay: Tensor,
    beta: Tensor,
    grad: Tensor,
) -> State:
    m = _toward(m, grad, beta)
    return var - lr * ops.exp(logbase * sign_decay * sign(grad) * sign(m)) * grad, m


@_step("FtrlV2", 3)
def ftrl_v2(
    var: Tensor,
    accum: Tensor,
    linear: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    l2_shrinkage: Tensor,
    lr_power: Tensor,
    *,
    multiply_linear_by_lr: bool = False,
) -> State:
    unit = lr if multiply_linear_by_lr else 1  # That in which `linear` is kept.
    new_accum = accum + grad * grad
    before, after = (ops.pow(x, -lr_power) * (unit / lr) for x in (accum, new_accum))
    linear = linear + (grad + 2 * l2_shrinkage * var) * unit - (after - before) * var
    solved = -_shrunk(linear, l1 * unit) / (after + 2 * l2 * unit)
    return ops.where(abs(linear) > l1 * unit, solved, 0), new_accum, linear


@_step("Ftrl", 3)
def ftrl(
    var: Tensor,
    accum: Tensor,
    linear: Tensor,
    grad: Tensor,
    lr: Tensor,
    l1: Tensor,
    l2: Tensor,
    lr_power: Tensor,
    *,
    multiply_linear_by_lr: bool = False,
) -> State:
    inputs = var, accum, linear, grad, lr, l1, l2, ops.zeros((), dtype=var.dtype), lr_power
    return ftrl_v2(*inputs, multiply_linear_by_lr=multiply_linear_by_lr)
