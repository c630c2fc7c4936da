"""The forecast distribution, its intervals, its paths and its table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from etsjax._methods.distributions import Distribution
from etsjax._methods.explaining import explained
from etsjax._methods.protocol import Columns
from etsjax._methods.remaking import default_in
from etsjax._results import text
from etsjax._results.models import FittedMethod, only, pick
from etsjax._results.sampling import Sampler, standardised
from etsjax._tables import limits, revision
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Frame
from etsjax._tables.limits import Levels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_SHOWN_HORIZONS, _FEWEST_SHOWN = 5, 120


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The distribution of the next steps of each series. `Fit.forecast` makes one.

    Arrays are `(h,)` for one series and `(series, h)` for a panel. Of several models side by
    side, `forecast["name"]` picks one; the table and the plot show them all.
    """

    _dataset: Dataset
    _models: Mapping[str, FittedMethod]
    _distributions: Mapping[str, Distribution]
    _steps: int
    _regressors: Columns

    def __getitem__(self, name: str) -> "Forecast":
        models, distributions = pick(self._models, name), pick(self._distributions, name)
        return replace(self, _models=models, _distributions=distributions)

    @property
    def mean(self) -> np.ndarray:
        return self._shaped(only(self._distributions).mean)

    def quantile(self, q: float | Iterable[float]) -> np.ndarray:
        """The quantile at a probability such as 0.9. Several add a leading axis."""
        distribution = only(self._distributions)
        probabilities, shape = limits.probabilities(q), (len(self._dataset), self._steps)
        limits.check_cells(len(probabilities) * shape[0] * shape[1], "the quantiles")
        quantiles = np.empty((len(probabilities), *shape))
        for each, probability in zip(quantiles, probabilities, strict=True):
            each[:] = distribution.quantile(probability)
        quantiles = quantiles[:, 0] if self._dataset.single else quantiles
        return quantiles if np.iterable(q) else quantiles[0]

    def interval(self, level: float = 95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval that holds `level` percent."""
        lower, upper = map(only(self._distributions).quantile, limits.tails(level))
        return self._shaped(lower), self._shaped(upper)

    def sample(self, n: int, seed: int = 0, *, bootstrap: bool = False) -> np.ndarray:
        """`n` joint future paths, along a leading axis.

        The errors are normal, or with `bootstrap` are drawn from each series' own innovations.
        The default has learned their shape, so it resamples only their ranks, in a hierarchy.
        """
        n = limits.whole_number(n, "the number of paths")
        limits.check_cells(n * len(self._dataset) * self._steps, "the sample")
        paths = self._sampler(bootstrap, seed).paths(range(n))
        return paths[:, 0] if self._dataset.single else paths

    def total_quantile(
        self,
        q: float | Iterable[float],
        *,
        n: int | None = None,
        seed: int = 0,
        bootstrap: bool = False,
    ) -> np.ndarray:
        """The quantile of each series' total over the whole horizon.

        This is the stock that meets the demand of a lead time of `h` steps with probability `q`.
        By default the series share a few balanced paths. With `n`, it is from those of `sample`.
        """
        probabilities, count = limits.probabilities(q), len(self._dataset)
        if n is not None:
            n = limits.whole_number(n, "the number of paths")
            limits.check_cells(n * count, f"the totals of n={n:,} paths")
        limits.check_cells(len(probabilities) * count, "the quantiles")
        wanted = np.repeat(np.array(probabilities)[:, None], count, axis=1)
        found = self._sampler(bootstrap, seed).totals(wanted, np.full(count, self._steps), n)
        found = found[:, 0] if self._dataset.single else found
        return found if np.iterable(q) else found[0]

    def totals(self, q: Any, steps: Any = None) -> Frame:
        """A table of the stock that meets each series' demand over a lead time.

        Args:
            q: The service level: the probability that the total is no more than the stock.
            steps: The lead time, by default the whole horizon.

        Each is a number, or a pandas Series that is indexed by id. The columns `first_ds` and
        `last_ds`, named after the time column, are the first and last times in each total.
        """
        dataset = self._dataset
        wanted = dataset.for_each(q, "q", lambda value: limits.probabilities(value)[0])
        in_steps = partial(dataset.steps, name="the lead time in steps", most=self._steps)
        lead = dataset.for_each(self._steps if steps is None else steps, "steps", in_steps)
        samplers = {name: self[name]._sampler(False, 0) for name in self._models}
        columns = {name: s.totals(wanted[None], lead, None)[0] for name, s in samplers.items()}
        rows = np.arange(len(dataset))
        ends = {"first": dataset.lengths, "last": dataset.lengths + lead - 1}
        times = {f"{end}_{dataset.names.time}": dataset.times(rows, at) for end, at in ends.items()}
        return dataset.table(rows, None, times, columns)

    def to_frame(self, level: Levels = None) -> Frame:
        """A row for each series and step, with an interval for each `level`, such as [80, 95]."""
        levels = limits.percentages(level)
        columns = [forecast_columns(name, d, levels) for name, d in self._distributions.items()]
        return self._dataset.future_table(self._steps, *columns)

    def components(self) -> Frame:
        """Why each mean is what it is: a row for each series and step, in the units of y.

        The columns are `trend`, each season, `holidays`, `calendar` for the days in a month, each
        regressor, and a hierarchy's `reconciliation`. They add up to `mean`, which comes last.
        """
        columns = {name: np.array(part, float).ravel() for name, part in self._parts.items()}
        return self._dataset.future_table(self._steps, columns)

    def plot_components(self, series: Any = None, *, figure: "Figure | None" = None) -> "Figure":
        """Draw one series' mean above its components, after the recent history's."""
        from etsjax._plots.forecasts import explanation_figure

        dataset, model = self._dataset, only(self._models)
        row = dataset.find_one(series)
        past = {"mean": dataset.history.values}
        if default_in(model.fitted) is not None:  # whose history is in the units of y
            found = model.fitted.components(dataset.history)
            if "transformed" not in found:
                seasons = [name for name in self._parts if name.startswith("season_")]
                past |= dict.fromkeys(seasons, found["season"]) | found | {"trend": found["level"]}
        return explanation_figure(dataset, row, past, self._parts, self._usual_history, figure)

    def plot(
        self,
        level: Levels = (80, 95),
        *,
        series: Any = None,
        history: int | str | None = None,
        actual: Any = None,
        ax: "Axes | Iterable[Axes] | None" = None,
    ) -> "Axes | Figure":
        """Draw the data and a fan chart. Returns the axes of one series, or the figure of a grid.

        `series` is an id or a list of ids, by default the first twelve. `history` limits the data
        shown to its last steps, by default a few horizons or seasons. `actual` is a table of what
        happened. `ax` gives the axes to draw on, one for each series.
        """
        from etsjax._plots.forecasts import fan_charts

        rows = self._dataset.find(series, default=12)
        shown = self._usual_history if history is None else self._dataset.steps(history, "history")
        later = None if actual is None else revision.held_out(self._dataset, actual)
        levels = limits.percentages(level)
        return fan_charts(self._dataset, self._distributions, rows, levels, shown, ax, later)

    def __repr__(self) -> str:
        return self._preview().as_text()

    def _repr_html_(self) -> str:
        return self._preview().as_html()

    def _preview(self) -> text.Preview:
        dataset, total = self._dataset, len(self._dataset) * self._steps
        rows, steps = np.divmod(np.arange(min(total, text.PREVIEW_ROWS)), self._steps)
        times = map(dataset.calendar.text, rows, dataset.lengths[rows] + steps)
        columns = [*text.key_columns(dataset, rows), (dataset.names.time, list(times))]
        for name, distribution in self._distributions.items():
            shown = forecast_columns(name, distribution, [95] if len(self._models) == 1 else [])
            columns += [(header, column[: len(rows)]) for header, column in shown.items()]
        title = f"Forecast of {len(dataset):,} series, {text.counted(self._steps, 'step')} ahead"
        return text.Preview(title, columns, total)

    @property
    def _usual_history(self) -> int:
        return max(_SHOWN_HORIZONS * self._steps, 3 * self._dataset.period, _FEWEST_SHOWN)

    @cached_property
    def _parts(self) -> Columns:
        model, mean = only(self._models), only(self._distributions).mean
        horizon = model.horizon(self._steps, self._regressors, self._dataset.later)
        parts = explained(model.fitted, horizon)
        if self._dataset.hierarchy is not None:
            parts = {name: np.nan_to_num(part) for name, part in parts.items()}
            parts["reconciliation"] = mean - sum(parts.values())
        return parts | {"mean": mean}

    def _shaped(self, array: np.ndarray) -> np.ndarray:
        return np.array(array[..., 0, :] if self._dataset.single else array, dtype=np.float64)

    def _sampler(self, bootstrap: bool, seed: object) -> Sampler:
        model, errors = only(self._models), None
        if limits.flag(bootstrap, "bootstrap"):
            errors = standardised(self._dataset.history, model.fitted.trace(self._dataset.history))
        seed = limits.whole_number(seed, "seed", least=0, most=2**128)
        horizon = model.horizon(self._steps, self._regressors, self._dataset.later)
        distribution = only(self._distributions)
        return Sampler(model.fitted, distribution, horizon, errors, self._dataset.ids, seed)


def forecast_columns(
    name: str, distribution: Distribution, levels: list[float], *, copy: bool | None = True
) -> Columns:
    """The mean and intervals, series by series, under the names that Nixtla's libraries use."""
    columns = {name: distribution.mean}
    for level in levels:
        lower, upper = map(distribution.quantile, limits.tails(level))
        columns |= {f"{name}-lo-{level:.15g}": lower, f"{name}-hi-{level:.15g}": upper}
    return {header: np.array(x, np.float64, copy=copy).ravel() for header, x in columns.items()}
