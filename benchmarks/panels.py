"""What `pool=` gains on real panels in which every second series is cut short.

    uv run python benchmarks/panels.py FOLDER

docs/accuracy.md says what the folder holds. The measure is WAPE.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from common import show

import etsjax

KINDS = {True: "short", False: "long"}


def monthly(table: pd.DataFrame, pool: str | None) -> pd.Series:
    """A year ahead from four origins, with 6 to 20 months of history or with 60."""
    ids = table.drop_duplicates("unique_id").sort_values(["group", "unique_id"])["unique_id"]
    months = table["unique_id"].map(
        {k: 6 + i // 2 % 15 if i % 2 else 60 for i, k in enumerate(ids)}
    )
    left, errors = table.groupby("unique_id").cumcount(ascending=False), []
    for origin in (12, 15, 18, 21):
        past = table[left.between(origin, origin + months - 1)]
        tested = table.assign(short=months < 60).merge(etsjax.forecast(past, 12, pool=pool))
        tested["error"] = (tested["ETS"] - tested["y"]).abs()
        sums = tested.groupby(["short", "unique_id"])[["error", "y"]].sum()
        errors.append(sums["error"] / sums["y"])
    return pd.concat(errors).groupby("short").mean().rename(KINDS)


def groceries(table: pd.DataFrame, pool: str | None) -> pd.Series:
    """Totals of 14 days from five origins, with 28 days of history or with all of it."""
    table = table.assign(short=table["unique_id"].rank(method="dense") % 2 == 0)
    options, totals = {"regressors": ["mailer", "display", "price"], "pool": pool}, []
    for origin in pd.date_range("2017-07-09", periods=5, freq="28D"):
        days = (table["ds"] - origin).dt.days
        past = table[(days <= 0) & (~table["short"] | (days > -28))]
        future = table[days.between(1, 14)]
        tested = future.merge(etsjax.forecast(past, 14, future=future, **options))
        totals.append(tested.groupby(["short", "unique_id"])[["y", "ETS"]].sum())
    total = pd.concat(totals)
    errors = (total["ETS"] - total["y"]).abs().groupby("short").sum()
    return (errors / total["y"].groupby("short").sum()).rename(KINDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", etsjax.FitWarning)
    tasks = {"house_sales": monthly, "beer": monthly, "groceries": groceries}
    found = {}
    for name, score in tasks.items():
        table = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=["ds"])
        group = "group" if "group" in table else "department"
        found[name] = pd.DataFrame({"Alone": score(table, None), "Pooled": score(table, group)})
    show(pd.concat(found), "Series")


if __name__ == "__main__":
    main()
