"""Make the sample of the current file format, and record what it answers.

    python tests/storage/samples/make.py

A sample that has been released is never made again.
"""

import datetime
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import etsjax
from etsjax._methods.transformed import Transformed
from etsjax._storage.files import FORMAT

FOLDER = Path(__file__).parent
# Four rows a day by the clock on the wall, which changes among them.
TIMES = pd.date_range("2021-03-22", periods=48, freq="6h").tz_localize("Europe/Berlin")
FITTED, UPDATED = TIMES[40], TIMES[44]


def made_up_table() -> pd.DataFrame:
    """A series with spikes, one with a late start and a gap, and one with no value."""
    t = np.arange(len(TIMES))
    price, noise = 1 + (7 * t % 11) / 10, np.sin(t**2)
    y = 60 + t / 2 + np.array([9, -4, 2, -7])[t % 4] - 12 * price + noise
    series = {
        "north": y + 900 * np.isin(t, (21, 42)),
        "Süd": np.where(t == 30, np.nan, 3 * y + 4 * np.cos(t**2)),
        "007": np.full(len(t), np.nan),
    }
    table = pd.concat(
        pd.DataFrame({"unique_id": name, "ds": TIMES, "y": values.round(2), "price": price})[first:]
        for (name, values), first in zip(series.items(), (0, 13, 38), strict=True)
    )
    return table.reset_index(drop=True)


def answers(fit: etsjax.Fit) -> dict[str, list]:
    """Tables as columns of text or numbers, and the report as lines."""
    table = made_up_table()
    updated = fit.update(table[(table["ds"] >= FITTED) & (table["ds"] < UPDATED)], refit=False)
    accuracy = fit.accuracy()[["unique_id", "name", "RMSE"]]
    tables = {
        "forecast": fit.forecast(4, future=table).to_frame(level=80),
        "updated": updated.forecast(4, future=table).to_frame(level=80),
        "accuracy": accuracy[accuracy["name"] != "default"],
    }
    columns = {
        f"{name} {header}": _plain(column)
        for name, frame in tables.items()
        for header, column in frame.items()
    }
    report = fit.report("north").partition("\n\n\n")[2]  # the default's part is the first
    return columns | {"report": report.splitlines()}


def keyed_table() -> pd.DataFrame:
    """Two hourly series across a clock change, with a date among their keys."""
    hours = pd.date_range("2021-03-22", periods=200, freq="h", tz="Europe/Berlin").repeat(2)
    y = 50 + 20 * (hours.hour == 8) + 3 * np.sin(np.arange(400) ** 2)
    keys = {"site": ["a", "b"] * 200, "opened": datetime.date(2020, 5, 17)}
    return pd.DataFrame(keys | {"ds": hours, "y": y.round(2)})


def keyed_answers(fit: etsjax.Fit) -> dict[str, list]:
    table = fit.update(keyed_table(), refit=False).forecast(3).to_frame(level=80)
    return {header: _plain(column.fillna("all")) for header, column in table.items()}


def _plain(column: pd.Series) -> list:
    if column.dtype.kind == "f":
        return [float(f"{value:.10g}") for value in column]
    return list(map(str, column))


def keyed_fit() -> etsjax.Fit:
    models = {"default": "combined", "seasonal": etsjax.SeasonalNaive()}
    marked = pd.DataFrame({"ds": ["2021-03-25", "2021-03-30"], "name": "fair"})
    return etsjax.fit(keyed_table()[:-48], models, hierarchy="site * opened", holidays=marked)


def pooled_fit() -> etsjax.Fit:
    """A series of three rows, which keeps the season of a group that is no longer there."""
    old = np.tile([50.0, 100, 150, 100], 6) + np.sin(np.arange(24) ** 2)
    table = pd.DataFrame({"a": old, "b": 2 * old, "new": np.where(np.arange(24) > 20, old, np.nan)})
    return etsjax.fit(table, period=4, pool=True).select(["new"])


def main() -> None:
    models = {
        "default": "combined",
        "named": "MAdM",
        "mean": etsjax.Mean(),
        "naive": etsjax.Naive(),
        "seasonal": etsjax.SeasonalNaive(),
        "drift": etsjax.Drift(),
        "triple": etsjax.HoltWinters(season="multiplicative"),
        "regression": etsjax.Regression(),
        "average": etsjax.MovingAverage(3, weights=[1, 2, 3]),
        "adjusted": etsjax.Deseasonalised(etsjax.MovingAverage(2), kind="multiplicative"),
        "boxcox": Transformed(etsjax.Mean(), 0.5),
        "nonnegative": Transformed(etsjax.Mean(), nonnegative=True),
    }
    models |= {
        "croston": etsjax.Croston("sba"),
        "best": etsjax.Best({"mean": etsjax.Mean(), "drift": etsjax.Drift()}, h=2),
    }
    table = made_up_table()
    with warnings.catch_warnings(action="ignore", category=etsjax.FitWarning):
        fit = etsjax.fit(table[table["ds"] < FITTED], models, regressors=["price"])
    _record(fit, FOLDER / f"format-{FORMAT}.etsjax", answers)
    _record(keyed_fit(), FOLDER / f"format-{FORMAT}-keyed.etsjax", keyed_answers)
    pooled_fit().save(FOLDER / "pooled" / f"format-{FORMAT}.etsjax")


def is_lasting(name: str) -> bool:
    """Whether an answer stays as it is when the default's learned numbers change."""
    return "default" not in name


def _record(fit: etsjax.Fit, path: Path, ask: Callable[[etsjax.Fit], dict[str, list]]) -> None:
    fit.save(path)
    found = {name: answer for name, answer in ask(fit).items() if is_lasting(name)}
    path.with_suffix(".json").write_text(json.dumps(found).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    main()
