"""A method simple enough to check by hand, and small tables, for tests of what surrounds it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import polars as pl

import etsjax
from etsjax._methods.distributions import Student
from etsjax._methods.protocol import OK, Trace
from etsjax._storage.records import SCHEMAS, plain


@dataclass(frozen=True)
class Walk:
    """A random walk of unit variance that refuses negative values and keeps what it was given."""

    name: str = "Walk"
    takes_regressors: bool = False  # if so, each has a coefficient of 1
    calls: list = field(default_factory=list)

    def fit(self, panel, runtime):
        self.calls.append((panel, runtime))
        status = np.where(panel.counts == 0, "has no observations", OK).astype(object)
        status[panel.reduce(np.fmin, panel.values, np.nan) < 0] = "has a negative value"
        start = WalkFit(status, np.full(len(panel), np.nan), panel.counts, (*panel.regressors,))
        return start.advance(panel)


@dataclass(frozen=True)
class WalkFit:
    status: np.ndarray
    level: np.ndarray
    fitted_to: np.ndarray
    columns: tuple

    def summary(self):
        model = np.full(len(self.status), "Walk", dtype=object)
        return {"model": model, "level": self.level, "fitted_to": self.fitted_to}

    def candidates(self):
        rows = np.flatnonzero(self.status == OK)
        return {"row": rows, "model": self.summary()["model"][rows], "weight": np.ones(len(rows))}

    def best(self):
        return self

    def details(self, row):
        return {"State": {"level": self.level[row], "drift": (0.0, 0.25)}}

    def components(self, history):
        return {
            "level": pd.Series(history.values - self._effect(history))
            .groupby(history.rows)
            .ffill()
            .to_numpy()
        }

    def trace(self, history):
        fitted = history.lagged(self.components(history)["level"], 1)
        fitted = fitted + self._effect(history)
        return Trace(fitted, history.values - fitted, dof=1)

    def advance(self, new):
        ok, status = self.status == OK, self.status.copy()
        status[new.rows[(new.values < 0) & ok[new.rows]]] = "has a negative value"
        level, known = self.level.copy(), ~np.isnan(new.values) & ok[new.rows]
        level[new.rows[known]] = (new.values - self._effect(new))[known]
        return replace(self, status=status, level=level)

    def forecast(self, horizon):
        scale = np.sqrt(np.arange(1, horizon.steps + 1)) + 0 * self.level[:, None]
        return Student(self.level[:, None] + 0 * scale + self._effect(horizon), scale)

    def simulate(self, horizon, shocks, rng):
        return self.forecast(horizon).mean + shocks.cumsum(axis=-1)

    def _effect(self, times):
        return sum(times.regressors[name] for name in self.columns)


SCHEMAS["test.WalkFit"] = plain(WalkFit, "status level fitted_to columns")


def long(**times):
    """A series for each keyword, whose values count up from 1, 101, 201 and so on."""
    parts = [
        pd.DataFrame({"unique_id": name, "ds": ds, "y": 100.0 * i + np.arange(1, len(ds) + 1)})
        for i, (name, ds) in enumerate(times.items())
    ]
    return pd.concat(parts, ignore_index=True)


def months(count, start="2020-01-01"):
    return pd.date_range(start, periods=count, freq="MS")


def in_library(library, frame):
    return frame if library == "pandas" else pl.from_pandas(frame)


def as_pandas(frame):
    return frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame


def dated(values, freq, start="2018-01-01"):
    return pd.Series(
        np.asarray(values, float), pd.date_range(start, periods=len(values), freq=freq)
    )


def predict(y, h, **options):
    """The default forecast, as columns mean, lo and hi (95%) indexed by time."""
    out = etsjax.forecast(y, h=h, level=95, **options).set_index("ds")
    return out.rename(columns={"ETS": "mean", "ETS-lo-95": "lo", "ETS-hi-95": "hi"})


def noisy(truth, sd, seed):
    return truth * np.random.default_rng(seed).lognormal(0, sd, len(truth))


def assert_near(out, truth, within):
    ratio = out["mean"] / truth[out.index]
    worst = (ratio - 1).abs().idxmax()
    assert abs(ratio[worst] - 1) < within, (
        f"{worst}: {out['mean'][worst]:.0f} "
        f"({out['lo'][worst]:.0f} to {out['hi'][worst]:.0f}) for {truth[worst]:.0f}"
    )
