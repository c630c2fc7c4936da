"""Fit a panel whose series share their smoothing parameters, wholly or in part.

Series i has the phases (see `share_at`) μ + spread·zᵢ, and the objective is the sum of the
series' own objectives and Σ|zᵢ|², a normal prior on each departure from the common μ.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.tree_util import Partial

from etsjax.core import _inputs
from etsjax.core._bounds import Limit, free_parameters
from etsjax.core._data import Data, Prepared, prepare
from etsjax.core._fit import Fit, Plan
from etsjax.core._implicit import at_optimum, iterative_step, undifferentiated
from etsjax.core._model import Array, Model, Params, Smoothing
from etsjax.core._objective import objective
from etsjax.core._problem import Estimate, Problem, Recipe, Series


def fit_pooled(
    model: Model,
    y: Array,
    *,
    spread: Array = 0.0,
    length: Array = None,
    regressors: Array = None,
    weights: Array = None,
    max_steps: int = 1000,
    alpha: Limit = None,
    beta: Limit = None,
    gamma: Limit = None,
    phi: Limit = None,
) -> Fit:
    """Maximum likelihood for y of shape (series, time), with smoothing parameters in common.

    Each series keeps its own initial state, variance and coefficients. `spread` is how far a
    series' smoothing parameters may stray from the common ones: the standard deviation of a
    normal prior, roughly as a share of each parameter's range. At 0 they are the same.

    Every array of the result has a leading axis of series. A series that the model cannot take
    has no say in the common parameters: its own are NaN, and `converged` is False for it.
    """
    _inputs.check_model(model)
    plan = Plan.of(model, Recipe(model.cycle), Smoothing(alpha, beta, gamma, phi), max_steps)
    data = Data(_inputs.floating(y, "y"), *_inputs.arrays(length, weights, regressors))
    if data.y.ndim != 2 or data.y.size == 0:
        raise ValueError(f"y must be a panel, of shape (series, time), not {data.y.shape}")
    for name, part in data._asdict().items():
        if part is not None and part.shape[:1] != data.y.shape[:1]:
            raise ValueError(f"{name} must have {len(data.y)} series first, not shape {part.shape}")
    if jnp.ndim(spread) or (isinstance(spread, Real) and not 0 <= float(spread) <= 10):
        raise ValueError(f"spread must be one number from 0 to 10, not {spread!r}")
    return plan.run(_fit_pooled, data, jnp.asarray(spread, data.y.dtype))


def _fit_pooled(plan: Plan, data: Data, spread: Array) -> Fit:
    panel = jax.vmap(partial(_member, plan), out_axes=-1)(data)
    axes, starts, count = panel.problems.space.origin.shape

    def from_start(start: Array) -> _Found:
        origin = jnp.zeros(4 + axes * count, spread.dtype)
        joint = partial(_joint, plan, panel, spread, start)
        return _minimise(lambda x: joint(x)[0], origin, plan.max_steps)

    optima = undifferentiated(lambda: lax.map(from_start, jnp.arange(starts)))
    winner = jnp.argmin(jnp.where(jnp.isfinite(optima.value), optima.value, jnp.inf))
    found = jax.tree.map(lambda part: part[winner], optima)
    joint = partial(_joint, plan, panel, spread, winner)
    estimates = joint(at_optimum(joint, Partial(iterative_step), found.x))[1]

    def params_of(member: Prepared, estimate: Estimate) -> Params:
        params = member.params(plan.model, estimate)
        return jax.tree.map(lambda part: jnp.where(member.suits, part, jnp.nan), params)

    common, own = found.gradient[:4] ** 2, found.gradient[4:].reshape(axes, count) ** 2
    flat = common.sum() + own.sum(axis=0) < (0.01 if spread.dtype == jnp.float64 else 0.3)
    converged = flat & panel.suits & (estimates.excess < 1e-6)
    params = jax.vmap(params_of, in_axes=-1)(panel, estimates)
    return Fit(params, converged, jnp.full(count, found.steps))


def _member(plan: Plan, data: Data) -> Prepared:
    """One series of the panel. One that cannot take part is swapped for harmless values."""
    given = prepare(plan.model, plan.bounds, data)
    # A perfect fit to too few values would make the whole panel's likelihood unbounded.
    usable = given.suits & (given.problems.count[0] >= given.parameters)
    blank = Data(1, data.y.size, 1, 0)
    parts = (
        part if part is None else jnp.where(usable, part, b)
        for part, b in zip(data, blank, strict=True)
    )
    member = prepare(plan.model, plan.bounds, Data(*parts))
    shared = sum(free_parameters(plan.model.form, plan.model.seasonal, plan.bounds))
    return member._replace(parameters=member.parameters - shared, suits=usable)


def _joint(
    plan: Plan, panel: Prepared, spread: Array, start: Array, x: Array
) -> tuple[Array, Estimate]:
    """`x` is the common phases, then each series' departures and states, all scaled."""
    problems = jax.tree.map(lambda a: a[..., start, :] if a.ndim > 1 else a, panel.problems)
    scale = problems.space.scale[:4]
    curvature = jnp.where(scale > 0, scale, 1) ** -2
    common, own = x[:4] / jnp.sqrt(curvature.sum(axis=1)), x[4:].reshape(-1, scale.shape[1])
    departures = own[:4] / jnp.sqrt(2 + lax.stop_gradient(spread) ** 2 * curvature)
    phases = common[:, None] + spread * departures

    def one(problem: Problem, series: Series, x: Array) -> tuple[Array, Estimate]:
        space = problem.space._replace(form=plan.model.form, bounds=plan.bounds)  # known again
        return objective(plan.recipe, problem._replace(space=space, prior=0.0), series, x, 1.0)

    positions = jnp.concatenate([phases * jnp.sqrt(curvature), own[4:]])
    values, estimates = jax.vmap(one, in_axes=-1, out_axes=-1)(problems, panel.series, positions)
    return jnp.sum(jnp.where(panel.suits, values, 0)) + jnp.sum(departures**2), estimates


class _Found(NamedTuple):
    x: Array
    value: Array
    gradient: Array
    steps: Array


def _minimise(function: Callable[[Array], Array], x: Array, max_steps: int) -> _Found:
    """L-BFGS, until it is flat or makes no more headway."""
    search = optax.scale_by_zoom_linesearch(20, initial_guess_strategy="one")
    optimizer = optax.lbfgs(memory_size=20, linesearch=search)
    function = jax.jit(function)  # traced once, for all its uses

    def advance(carry: Any) -> Any:
        old, state, _ = carry
        updates, state = optimizer.update(
            old.gradient, state, old.x, value=old.value, grad=old.gradient, value_fn=function
        )
        value, gradient = (optax.tree.get(state, name) for name in ("value", "grad"))
        new, better = _Found(old.x + updates, value, gradient, old.steps + 1), value < old.value
        going = better & (jnp.sum(gradient**2) > 1e-12 * len(x)) & (new.steps < max_steps)
        return jax.tree.map(partial(jnp.where, better), new, old), state, going

    first = _Found(x, *jax.value_and_grad(function)(x), jnp.int32(0))
    return lax.while_loop(lambda carry: carry[2], advance, (first, optimizer.init(x), True))[0]
