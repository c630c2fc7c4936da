"""The exponential smoothing chapter of *Forecasting: Principles and Practice*, in etsjax.

    python examples/textbook.py [PICTURES]

The series are those that Hyndman and Athanasopoulos use, and their credits are beside them in
tests/data/reference/data. Plots are saved in the folder PICTURES, if it is given.
"""

import sys
from pathlib import Path

import pandas as pd

import etsjax

DATA = Path(__file__).resolve().parents[1] / "tests" / "data" / "reference" / "data"


def show(title: str, *parts: object) -> None:
    print(f"\n=== {title} ===")
    for part in parts:
        print(part.to_string(index=False) if isinstance(part, pd.DataFrame) else part, end="\n\n")


def main(pictures: Path | None = None) -> None:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(DATA / f"{name}.csv", parse_dates=["ds"])

    exports = etsjax.fit(read("algeria_exports"), "ANN")
    show("Simple smoothing: Algerian exports", exports.report(), exports.forecast(5).to_frame(95))

    population, trends = read("aus_population"), {"simple": "ANN", "Holt": "AAN", "damped": "AAdN"}
    trended = etsjax.fit(population, trends)
    tested = etsjax.backtest(population, 1, trends, windows=48)
    errors = tested[list(trends)].sub(tested["y"], axis=0)
    show("Trends: Australian population", trended["Holt"].report())
    show("One-step RMSE, by cross-validation", (errors**2).mean() ** 0.5)

    models = {"additive": "AAA", "multiplicative": "MAM", "auto": "auto"}
    holidays = etsjax.fit(read("aus_holidays"), models)
    chosen = holidays["auto"]
    show(
        "Seasons: Australian holidays", holidays.summary(), holidays["additive"].components().head()
    )
    show("Choosing a model", chosen.candidates(), chosen.fitted().head(), chosen.diagnostics())

    scripts = read("h02")
    h02 = etsjax.fit(scripts, {"auto": "auto", "AAA": "AAA"})
    show("H02 drug costs", h02.report(), h02.accuracy())
    earlier = etsjax.fit(scripts[:-24], {"auto": "auto", "combined": "combined"})
    show("H02, with two years held out", earlier.accuracy(scripts[-24:]))

    if pictures is not None:
        pictures.mkdir(parents=True, exist_ok=True)
        figures = {
            "exports": exports.forecast(5).plot().figure,
            "population": trended.forecast("15 years").plot().figure,
            "holidays-components": chosen.plot_components(),
            "holidays-residuals": chosen.plot_residuals(),
            "h02": h02["auto"].forecast("2 years").plot().figure,
        }
        for name, figure in figures.items():
            figure.savefig(pictures / f"{name}.png")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
