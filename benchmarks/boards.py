"""The default forecast on real tasks, beside the scores that public boards give other methods.

    uv run python benchmarks/boards.py FOLDER [TASK ...]

docs/accuracy.md says what the folder holds, and where its data and scores are published. The
forecast gets a dated table and a horizon, and no option. `--more` adds the studies of stock,
regressors and holidays.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import joined, show, timed

import etsjax

DECILES = np.arange(1, 10) / 10
STATISTICAL = ["AutoETS", "AutoARIMA", "AutoTheta", "SCUM", "FLAIR", "MSTL", "seasonal naive"]
COUNTS = ["car_parts", "pasta_daily", "m5_items"]


def read(folder: Path, task: pd.Series) -> pd.DataFrame:
    table = pd.read_csv(folder / task["file"])
    if task["freq"]:  # the source counts steps
        table["ds"] = pd.date_range("1970", periods=table["ds"].max() + 1, freq=task["freq"])[
            table["ds"]
        ]
    table["ds"] = pd.to_datetime(table["ds"])
    if task["zone"]:
        table["ds"] = table["ds"].dt.tz_convert(task["zone"])
    return table.sort_values(["unique_id", "ds"], ignore_index=True)


def windows(table: pd.DataFrame, h: int, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each series' last rows in windows, back to back. Each window becomes a series of its own."""
    left, ids = (
        table.groupby("unique_id").cumcount(ascending=False),
        table["unique_id"].factorize()[0],
    )
    pasts, futures = [], []
    for window in range(1, count + 1):
        own = table.assign(unique_id=ids * count + window - 1)
        past = own[left >= window * h]
        pasts.append(past[past["y"].notna().groupby(past["unique_id"]).transform("any")])
        futures.append(
            own[(left // h == window - 1) & own["unique_id"].isin(pasts[-1]["unique_id"])]
        )
    return tuple(pd.concat(parts).sort_values(["unique_id", "ds"]) for parts in (pasts, futures))


def score(past: pd.DataFrame, future: pd.DataFrame, task: pd.Series, **options: object) -> dict:
    h, period = task["h"], task["m"]
    forecast = etsjax.fit(past, **options).forecast(
        h, future=future if "regressors" in options else None
    )
    actual = future["y"].to_numpy(float).reshape(-1, h)
    by_series = past.groupby("unique_id")["y"]
    changes = by_series.diff(period).where(by_series.transform("size") > period, by_series.diff())
    scale = changes.abs().groupby(past["unique_id"]).mean().replace(0, np.nan).to_numpy()[:, None]

    def loss(probabilities: np.ndarray) -> float:
        miss, q = actual - forecast.quantile(probabilities), probabilities[:, None, None]
        each = 2 * (miss * (q - (miss < 0))).mean(axis=0)
        if task["board"] in ("fev_bench", "field"):
            return np.nanmean(each / scale)
        return np.nansum(each) / np.nansum(np.abs(actual))

    found = {
        "mase": np.nanmean(np.abs(actual - forecast.quantile(0.5)) / scale),
        "quantile_loss": loss(DECILES),
    }
    for level in (80, 95):
        low, high = forecast.interval(level)
        found[f"cover{level}"] = ((low <= actual) & (actual <= high))[~np.isnan(actual)].mean()
    if task.name in COUNTS:
        for q in (0.95, 0.99):
            found[f"loss at {q}"] = loss(np.array([q]))
            found[f"below {q}"] = (actual <= forecast.quantile(q))[~np.isnan(actual)].mean()
    enough = actual.sum(axis=1) <= forecast.total_quantile(0.95)
    found["stock"] = enough[~np.isnan(actual).any(axis=1)].mean()
    return found


def compare(folder: Path, ours: pd.DataFrame) -> None:
    measures = ["mase", "quantile_loss"]
    others = pd.concat(
        pd.read_csv(folder / f"{name}.csv", index_col="task") for name in ("published", "measured")
    )
    rivals = {
        "best statistical": others[others["model"].isin(STATISTICAL)]
        .groupby("task")[measures]
        .min()
    }
    rivals |= {
        name: others[others["model"] == name][measures]
        for name in ("TiRex", "Chronos-2", "etsjax 0.2")
    }
    table = pd.concat({"etsjax": ours[measures], **rivals}, axis=1).loc[ours.index]
    cells = {name: joined(table[name], ".3g", " / ") for name in ["etsjax", *rivals]}
    show(pd.DataFrame(cells), "Task")
    print("\nMean coverage:", *ours[["cover80", "cover95", "stock"]].mean().round(3))
    for name in rivals:
        ratios = (ours[measures] / table[name]).dropna()
        print(
            f"Over {name}, on {len(ratios)} tasks:",
            *np.exp(np.log(ratios).mean()).round(3),
            f"(at worst {ratios['quantile_loss'].max():.3f})",
        )
    show(ours.drop(columns=[*measures, "cover80", "cover95"]).dropna(), "Task")


def studies(folder: Path, tasks: pd.DataFrame) -> None:
    task = tasks.loc["victoria_load"]
    load = read(folder, task)
    load = load.assign(
        heat=(load["temperature"] - 20).clip(0), cold=(16 - load["temperature"]).clip(0)
    )
    split = windows(load, task["h"], task["windows"])
    for options in (
        {},
        {"holidays": "AU-VIC"},
        {"holidays": "AU-VIC", "regressors": "temperature"},
        {"holidays": "AU-VIC", "regressors": ["heat", "cold"]},
    ):
        print("Victoria", options, pd.Series(score(*split, task, **options)).round(3).to_dict())
    for name, task in tasks.loc[["prices_be", "prices_de", "prices_np"]].iterrows():
        table = read(folder, task)
        split = windows(table, task["h"], task["windows"])
        print(name, f"MASE {score(*split, task, regressors=[*table.columns[3:]])['mase']:.3f}")
    juice = pd.read_csv(folder / "data" / "orange_juice.csv.gz", parse_dates=["ds"])
    options = {"id_col": ["store", "brand"], "regressors": ["price", "deal", "feat"], "windows": 1}
    for more in ({}, {"transform": "log"}):
        tested = etsjax.backtest(juice, 12, **options, **more)
        print(
            "Orange juice",
            more,
            f"MASE {etsjax.scores(tested, juice, period=1)['MASE'].mean():.3f}",
        )


def training(folder: Path, tasks: pd.DataFrame) -> None:
    """`train` sees only what lies before every window."""
    rows = {}
    for name, task in tasks.iterrows():
        table = read(folder, task)
        split = windows(table, task["h"], task["windows"])
        early = table.groupby("unique_id").cumcount(ascending=False) >= task["h"] * task["windows"]
        seconds, method = timed(partial(etsjax.train, table[early], task["h"]), time.perf_counter)
        before, after = (score(*split, task, model=each) for each in ("combined", method))
        ratio = after["quantile_loss"] / before["quantile_loss"]
        rows[name] = {"Series": table["unique_id"].nunique(), "Loss": ratio, "Seconds": seconds}
        print(name, rows[name], flush=True)
    show(pd.DataFrame.from_dict(rows, orient="index"), "Task")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", help='by default those whose set is "open"')
    parser.add_argument("--more", action="store_true")
    parser.add_argument("--train", action="store_true", help="what `train` gains, instead")
    args = parser.parse_args()
    warnings.simplefilter("ignore", etsjax.FitWarning)
    tasks = pd.read_csv(args.folder / "tasks.csv", keep_default_na=False, index_col="task")
    chosen = tasks.loc[args.tasks] if args.tasks else tasks[tasks["set"] == "open"]
    if args.train:
        return training(args.folder, chosen)
    found = {
        name: score(*windows(read(args.folder, task), task["h"], task["windows"]), task)
        for name, task in chosen.iterrows()
    }
    compare(args.folder, pd.DataFrame(found).T)
    if args.more:
        studies(args.folder, tasks)


if __name__ == "__main__":
    main()
