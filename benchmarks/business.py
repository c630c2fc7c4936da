"""Seeded monthly series of the kinds that a business has, beside naive and seasonal naive.

    uv run python benchmarks/business.py --plot worst.png

Each kind's figure is the quantile loss over the deciles, summed over its series after each is
divided by its mean sale, as a ratio to the baseline's. Baselines are cut off at zero.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

import etsjax

HORIZON, DECILES = 12, np.arange(1, 10) / 10
Change = Callable[[np.random.Generator, np.ndarray], np.ndarray]  # the months, up to 0 -> factors


def _between(rng: np.random.Generator, t: np.ndarray, longest: int) -> np.ndarray:
    start = rng.integers(t[0] + 6, -2)
    return (t >= start) & (t < min(start + rng.integers(1, longest), 0))


KINDS: dict[str, tuple[tuple[float, float], Change]] = {
    "steady": ((50, 5000), lambda rng, t: np.ones(len(t))),
    "growth": ((50, 5000), lambda rng, t: np.exp(rng.uniform(0.01, 0.1) * t)),
    "decline": ((50, 5000), lambda rng, t: np.exp(-rng.uniform(0.01, 0.1) * t)),
    "launch": ((20, 2000), lambda rng, t: 1 - np.exp(-(t + rng.integers(3, 20)).clip(0) / 3)),
    "stop": ((5, 2000), lambda rng, t: 1.0 * (t < -rng.integers(3, 15))),
    "collapse": ((500, 9000), lambda rng, t: np.where(t < -rng.integers(4, 15), 1, 0.01)),
    "shift": (
        (50, 5000),
        lambda rng, t: np.where(t < -rng.integers(2, 20), 1, rng.uniform(0.4, 2.5)),
    ),
    "closure": ((20, 5000), lambda rng, t: 1.0 - _between(rng, t, 12)),
    "stock-outs": ((20, 2000), lambda rng, t: 1.0 * (rng.random(len(t)) > 0.08)),
    "promotions": ((20, 2000), lambda rng, t: 1 + rng.uniform(1, 4) * (rng.random(len(t)) < 0.1)),
    "spike": ((50, 5000), lambda rng, t: 1 + rng.uniform(3, 30) * _between(rng, t, 2)),
    "off-season": ((5, 500), lambda rng, t: np.sin((t + rng.integers(12)) * np.pi / 6).clip(0)),
    "counts": ((0.1, 8), lambda rng, t: np.ones(len(t))),
    "lumpy": ((10, 500), lambda rng, t: rng.gamma(2, 0.5, len(t)) * (rng.random(len(t)) < 0.3)),
}


def made(kind: str, count: int, seed: int = 0) -> list[np.ndarray]:
    """Each series ends with `HORIZON` months to forecast."""
    rng, (sizes, change) = np.random.default_rng([seed, list(KINDS).index(kind)]), KINDS[kind]
    series = []
    for _ in range(count):
        t = np.arange(-rng.integers(26, 72), HORIZON)
        season = 1 + rng.choice([0, 0.15, 0.4]) * np.sin((t + rng.integers(12)) * np.pi / 6)
        level = np.exp(rng.uniform(*np.log(sizes)) + rng.normal(0, 0.02, len(t)).cumsum())
        noise = rng.lognormal(0, rng.uniform(0.02, 0.2), len(t))
        series.append(1.0 * rng.poisson(level * season * change(rng, t) * noise))
    return series


def losses(series: list[np.ndarray], model: object) -> tuple[np.ndarray, etsjax.Forecast]:
    past, actual = [y[:-HORIZON] for y in series], np.array([y[-HORIZON:] for y in series])
    forecast = etsjax.fit(past, model, 12, nonnegative=True).forecast(HORIZON)
    miss, q = actual - forecast.quantile(DECILES), DECILES[:, None, None]
    size = np.array([y.sum() / max((y > 0).sum(), 1) + 1 for y in past])
    return np.maximum(q * miss, (q - 1) * miss).mean(axis=(0, 2)) / size, forecast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--each", type=int, default=400, help="series of each kind")
    parser.add_argument("--plot", help="a picture of each kind's two worst forecasts")
    args = parser.parse_args()
    series = [y for kind in KINDS for y in made(kind, args.each)]
    kinds = np.repeat(list(KINDS), args.each)
    ours, forecast = losses(series, "combined")
    baselines = {"naive": etsjax.Naive(), "seasonal naive": etsjax.SeasonalNaive()}
    theirs = pd.DataFrame({name: losses(series, each)[0] for name, each in baselines.items()})
    table = 1 / theirs.groupby(kinds).sum().div(pd.Series(ours).groupby(kinds).sum(), axis=0)
    (low, high), actual = forecast.interval(95), np.array([y[-HORIZON:] for y in series])
    table["95% coverage"] = (
        pd.Series(((low <= actual) & (actual <= high)).mean(1)).groupby(kinds).mean()
    )
    print(table.round(2).to_string())
    if args.plot:
        import matplotlib.pyplot as plt

        worst = (ours - theirs.min(axis=1)).groupby(kinds).nlargest(2).index
        figure, axes = plt.subplots(7, 4, figsize=(16, 12), layout="constrained")
        for (kind, row), ax in zip(worst, axes.ravel(), strict=True):
            ahead = np.arange(len(series[row]))[-HORIZON:]
            ax.plot(series[row], color="black", linewidth=0.8)
            ax.plot(ahead, forecast.mean[row])
            ax.fill_between(ahead, low[row], high[row], alpha=0.3)
            ax.set_title(f"{kind} {row}")
        figure.savefig(args.plot, dpi=80)


if __name__ == "__main__":
    main()
