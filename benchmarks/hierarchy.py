"""Reconciliation: its accuracy on real hierarchies, and its cost beside hierarchicalforecast's.

    uv run python benchmarks/hierarchy.py --data FOLDER
    uv run --group peers python benchmarks/hierarchy.py --plot hierarchy.png

FOLDER has tourism_regions.csv.gz and prescriptions.csv.gz; docs/accuracy.md names their sources.
"""

import argparse
import resource
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import long_table, machine, made_up, show, timed

import etsjax
from etsjax import core

REAL = {
    "tourism_regions": ("State/Region * Purpose", 8, 1),
    "prescriptions": ("ATC1/ATC2 * Concession * Type", 12, 3),
}
FORMULA = "region/store * item"


def accuracy(folder: Path) -> None:
    """Over four origins, beside the same series forecast one by one."""
    for name, (formula, h, step) in REAL.items():
        table = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=["ds"])
        tested = etsjax.backtest(table, h, hierarchy=formula, windows=4, step=step, level=95)
        keys = list(tested.columns[: tested.columns.get_loc("ds")])
        every = (
            etsjax.fit(table, etsjax.Mean(), hierarchy=formula)
            .fitted()
            .fillna(dict.fromkeys(keys, ""))
        )
        alone = etsjax.backtest(every, h, id_col=keys, windows=4, step=step, level=95)
        found = {}
        for label, each, data, options in [
            ("reconciled", tested, table, {"hierarchy": formula}),
            ("alone", alone, every, {}),
        ]:
            last = etsjax.scores(each[each["cutoff"] == each["cutoff"].max()], data, **options)
            print(
                f"{name}, {len(last)} series, {label}: "
                f"MASE {last['MASE'].mean():.4f} at the last origin"
            )
            scores = etsjax.scores(each, data, **options)
            levels = (
                scores[keys]
                .fillna("")
                .ne("")
                .dot(pd.Index(keys) + " ")
                .str.strip()
                .replace("", "total")
            )
            found[label] = scores.groupby(levels)[["MASE", "coverage"]].mean()
            found[label].loc["all series"] = scores[["MASE", "coverage"]].mean()
        show(pd.concat(found, axis=1).swaplevel(axis=1)[["MASE", "coverage"]], name)


def retailer(series: int) -> pd.DataFrame:
    """As many items as stores, in ten regions."""
    table, items = long_table(made_up(series, 60)), round(series**0.5)
    store, item = np.divmod(table.pop("unique_id"), items)
    return table.assign(region=store % 10, store=store, item=item)


def beside_the_peer(series: int) -> tuple[float, dict[str, float]]:
    """The peer's seconds for its shrinkage, and how far each of our methods is from its."""
    from hierarchicalforecast.methods import BottomUp, MinTrace

    rng, (store, item) = np.random.default_rng(0), np.divmod(np.arange(series), round(series**0.5))
    groups = np.array([0 * store, 1 + store, 2 + store.max() + item])
    summing = np.vstack(
        [(groups == np.arange(groups.max() + 1)[:, None, None]).any(axis=1), np.eye(series)]
    )
    errors = summing @ (rng.normal(size=(series, 60)) + rng.normal(size=60)) + rng.normal(
        size=(len(summing), 60)
    )
    errors -= errors.mean(axis=1, keepdims=True)  # as the peer does
    base = summing @ rng.uniform(20, 30, (series, 12)) * rng.normal(1, 0.05, (len(summing), 12))
    peers = {"shrink": MinTrace("mint_shrink")}
    if series <= 100:
        peers |= {
            "variance": MinTrace("wls_var"),
            "structural": MinTrace("wls_struct"),
            "bottom-up": BottomUp(),
        }
    times, gaps = {}, {}
    for method, peer in peers.items():
        times[method], theirs = timed(
            partial(
                peer.fit_predict,
                S=summing,
                y_hat=base,
                y_insample=errors,
                y_hat_insample=0 * errors + 1e-5,  # it refuses errors that sum to zero
            )
        )
        gaps[method] = float(
            np.abs(core.reconcile(base, groups, errors, method=method) / theirs["mean"] - 1).max()
        )
    return times["shrink"], gaps


def cost(most: int, plot: Path | None) -> None:
    rows = {}
    for series in (size for size in (100, 1000, 10_000, 100_000) if size <= most):
        run, row = partial(etsjax.forecast, retailer(series), 12, period=12), {}
        calls = {
            "no hierarchy": partial(run, id_col=["store", "item"]),
            "hierarchy": partial(run, hierarchy=FORMULA),
            "with intervals": partial(run, hierarchy=FORMULA, level=95),
        }
        for name, call in calls.items():
            row[name] = min(
                timed(call, time.process_time)[0] for _ in range(1 + (series < 100_000))
            )
        rows[series] = row
        print(
            series,
            pd.Series(row).round(2).to_dict(),
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB",
            flush=True,
        )
    for series in (100, 1000, 5000):
        seconds, gaps = beside_the_peer(series)
        rows.setdefault(series, {})["hierarchicalforecast, reconciling alone"] = seconds
        print(f"{series}: the peer takes {seconds:.2f} s; largest relative gaps {gaps}", flush=True)
    if plot:
        from matplotlib.figure import Figure

        ax = Figure(figsize=(7, 4), layout="constrained").subplots()
        for name, column in pd.DataFrame(rows).T.sort_index().items():
            ax.loglog(column.dropna(), marker="o", label=name)
        ax.set(xlabel="bottom series of 60 months", ylabel="CPU seconds")
        ax.grid(alpha=0.3)
        ax.legend(frameon=False)
        ax.figure.savefig(plot, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--most", type=int, default=100_000)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", etsjax.FitWarning)
    print(machine())
    accuracy(args.data) if args.data else cost(args.most, args.plot)


if __name__ == "__main__":
    main()
