"""A planner's nightly job on a made-up till feed: load, update, order and save.

Items come and go, the feed has no row where nothing was sold, and one night's job runs twice.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import etsjax

DAYS, NIGHTS, LEAD_TIME, SERVICE = pd.date_range("2024-01-01", periods=250), 40, 3, 0.95


def till_feed() -> pd.DataFrame:
    rng, parts = np.random.default_rng(0), []
    for item in range(40):
        first, last = (rng.integers(205, 235), 250) if item >= 35 else (0, 215 if item < 5 else 250)
        rate = rng.gamma(2, 2) * np.where(DAYS.day_of_week >= 5, 1.5, 1)
        parts.append(
            pd.DataFrame({"item": f"sku{item:02}", "ds": DAYS, "y": rng.poisson(rate)})[first:last]
        )
    return pd.concat(parts).query("y > 0")


def night(path: Path, rows: pd.DataFrame) -> pd.Series:
    fit = etsjax.load(path).update(rows)
    recent = fit.fitted().groupby("item").tail(21).groupby("item")["y"].sum()
    fit = fit.select(recent.index[recent > 0])  # drop what has not sold for three weeks
    fit.save(path)
    return fit.forecast(LEAD_TIME).totals(SERVICE).set_index("item")["ETS"]


def main(nights: int = NIGHTS) -> float:
    feed, enough = till_feed(), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "shop.etsjax"
        etsjax.fit(feed[feed["ds"] < DAYS[205]], id_col="item", absent="zero").save(path)
        for number, day in enumerate(DAYS[205 : 205 + nights]):
            stock = night(path, feed[feed["ds"] == day])
            if number == 2:  # a retry changes nothing
                assert night(path, feed[feed["ds"] == day]).equals(stock)
            later = feed[(feed["ds"] > day) & (feed["ds"] <= day + pd.Timedelta(days=LEAD_TIME))]
            enough += list(
                later.groupby("item")["y"].sum().reindex(stock.index, fill_value=0) <= stock
            )
            print(f"{day:%d %b}: {len(stock)} items, stock for {stock.sum():.0f} sales")
    print(f"The stock was enough {np.mean(enough):.1%} of the time.")
    return np.mean(enough)


if __name__ == "__main__":
    main()
