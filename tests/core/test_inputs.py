"""What is wrong with a call is said when it is traced."""

import jax
import numpy as np
import pytest

from etsjax import core

MODEL, Y, KEY = core.Model("ANN"), np.arange(1.0, 11), np.zeros(2, np.uint32)
PARAMS = core.Params(alpha=0.5, initial=core.State(1.0), sigma2=1.0)

CALLS = {
    "must be a Model": lambda: core.fit("ANN", Y),
    "unknown model": lambda: core.Model("ZZY"),
    "must be a core.Mixture": lambda: core.filter(core.Model("auto"), PARAMS, Y),
    "needs a single model": lambda: core.log_likelihood(core.Model("ZNN"), PARAMS, Y),
    "criterion must be": lambda: core.fit(core.Model("auto"), Y, criterion="r2"),
    "tolerance must be": lambda: core.fit(MODEL, Y, tolerance=0),
    "between 0 and 1": lambda: core.forecast(MODEL, PARAMS, Y, 1).quantile(95),
    "needs a period": lambda: core.Model("ANA"),
    "use jax.vmap": lambda: core.fit(MODEL, Y.reshape(2, 5)),
    "must be real": lambda: core.fit(MODEL, Y + 1j),
    "needs at least 14 values": lambda: core.fit(core.Model("ANA", 12), Y),
    "needs positive values": lambda: core.fit(core.Model("MNN"), Y - 1),
    "infinite value": lambda: core.fit(MODEL, Y * np.inf),
    "has no beta": lambda: core.fit(MODEL, Y, beta=0.1),
    "alpha must be a number or": lambda: core.fit(MODEL, Y, alpha=(0.5, 0.1)),
    "unknown loss": lambda: core.fit(MODEL, Y, loss="mse"),
    "one loss for each": lambda: core.fit(MODEL, Y, loss=lambda y, f: (y - f).sum()),
    "log_prior must return one": lambda: core.fit(MODEL, Y, log_prior=lambda p: p.alpha * Y),
    "must be an optax one": lambda: core.fit(MODEL, Y, optimizer="adam"),
    "weights must have the shape": lambda: core.fit(MODEL, Y, weights=Y[1:]),
    "weights must be 0 or more": lambda: core.fit(MODEL, Y, weights=-Y),
    "regressors must have shape": lambda: core.fit(MODEL, Y, regressors=np.ones((2, 10))),
    "length must be one integer": lambda: core.fit(MODEL, Y, length=5.0),
    "length must be from 0 to 10": lambda: core.forecast(MODEL, PARAMS, Y, 1, length=11),
    "h must be a whole number": lambda: core.forecast(MODEL, PARAMS, Y, 0),
    "n must be a whole number": lambda: core.simulate(MODEL, PARAMS, Y, 10**5, KEY, n=10**5),
    "must be a core.Params": lambda: core.filter(MODEL, core.Fit(PARAMS, True, 1), Y),
    "needs beta": lambda: core.filter(core.Model("AAN"), PARAMS, Y),
    "needs sigma2": lambda: core.forecast(MODEL, PARAMS.replace(sigma2=None), Y, 1),
    r"shape \(\) or \(13,\)": lambda: core.forecast(MODEL, PARAMS.replace(alpha=Y / 20), Y, 3),
    "has no coefficients": lambda: core.filter(MODEL, PARAMS, Y, regressors=Y),
    "one observation": lambda: core.update(MODEL, PARAMS, PARAMS.initial, Y),
    "must be a panel": lambda: core.fit_pooled(MODEL, Y),
    "must have 1 series": lambda: core.fit_pooled(MODEL, Y[None], length=5),
    "spread must be": lambda: core.fit_pooled(MODEL, Y[None], spread=-1),
    "margin must lie": lambda: core.unconstrain(MODEL, PARAMS, margin=0),
}


@pytest.mark.parametrize("message", CALLS)
def test_a_wrong_call_names_its_fault(message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(CALLS[message])


@pytest.mark.parametrize(
    ("given", "used"), [("int32", "float64"), ("float16", "float32"), ("float32", "float32")]
)
def test_results_follow_the_dtype_of_y(given, used):
    def everything(y):
        state = core.update(MODEL, PARAMS, PARAMS.initial, y[0])
        future = core.forecast(MODEL, PARAMS, y, 2), core.simulate(MODEL, PARAMS, y, 2, KEY)
        return state, future, core.log_likelihood(MODEL, PARAMS, y)

    results = jax.eval_shape(everything, Y.astype(given))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {used}
