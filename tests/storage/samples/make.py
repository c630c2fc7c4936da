"""Make the sample of the current file format, and record what it answers.

    python tests/storage/samples/make.py

A sample that has been released is never made again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import etsjax
from etsjax._methods import Transformed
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
    updated = fit.update(table[(table["ds"] >= FITTED) & (table["ds"] < UPDATED)])
    tables = {
        "forecast": fit.forecast(4, future=table).to_frame(level=80),
        "updated": updated.forecast(4, future=table).to_frame(level=80),
        "accuracy": fit.accuracy()[["unique_id", "name", "RMSE"]],
    }
    columns = {
        f"{name} {header}": _plain(column)
        for name, frame in tables.items()
        for header, column in frame.items()
    }
    return columns | {"report": fit.report("north").splitlines()}


def _plain(column: pd.Series) -> list:
    if column.dtype.kind == "f":
        return [float(f"{value:.10g}") for value in column]
    return list(map(str, column))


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
    table = made_up_table()
    with warnings.catch_warnings(action="ignore", category=etsjax.FitWarning):
        fit = etsjax.fit(table[table["ds"] < FITTED], models, regressors=["price"])
    path = FOLDER / f"format-{FORMAT}.etsjax"
    fit.save(path)
    path.with_suffix(".json").write_text(json.dumps(answers(fit)).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    main()
