"""The commands: arguments and files in, tables out."""

import io
from dataclasses import replace
from enum import StrEnum
from importlib.metadata import version
from typing import BinaryIO

import pandas as pd
import typer
from typer import Option

import etsjax
from etsjax._options import Options
from etsjax._tables import limits
from etsjax._tables.frames import Frame
from etsjax.cli import _outputs, _pictures, _saved
from etsjax.cli._files import writing
from etsjax.cli._files.reading import read_table
from etsjax.cli._shared import Shared, Texts, levels, number_or_text, option, with_shared

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Part = StrEnum(
    "Part",
    ["summary", "candidates", "components", "fitted", "accuracy", "diagnostics", "coefficients"],
)
_HORIZON = option("STEPS", "Steps ahead, or a span: '2 years'.", "--horizon", "-h", default=...)
_LEVELS = option("PERCENT", "Prediction intervals to add, such as 80,95.", "--level", "-l")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"etsjax {version('etsjax')}")
        raise typer.Exit


@app.callback()
def _program(
    _: bool = Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Forecast the series in a CSV or Parquet file by exponential smoothing."""


@app.command()
@with_shared
def forecast(
    shared: Shared,
    *,
    horizon: str = _HORIZON,
    level: Texts = _LEVELS,
    future: str | None = option("FILE", "The regressors' values over the horizon."),
    total: float | None = option("Q", "Write this quantile of each series' total: 0.95."),
    plot: str | None = option("FILE", "Draw fan charts: .png, .svg, .pdf."),
) -> None:
    """Forecast every series of a file or of a saved fit, with a row for each future step."""
    form, percents = _prepare(shared, [plot], future), limits.percentages(levels(level))
    steps, ahead = number_or_text(horizon), None
    if total is not None:
        limits.probabilities(total)
        if percents and plot is None:
            raise ValueError("a table of totals has no intervals: drop --level or --total")
    if _saved.is_saved(shared.file):
        fitted = _saved.load(shared, shared.file)
        if future is not None:
            ahead = _saved.read_for(fitted, future, shared, future=True).data
    else:
        if bool(shared.regressors) != (future is not None):
            raise ValueError(
                "--regressors and --future, the file of their future values, go together"
            )
        table, options = shared.load()
        if future is not None:
            ahead = read_table(future, table.reading, replace(table.history(), future=True)).data
        if plot is None and total is None:  # which holds only a part of the fits at a time
            result = etsjax.forecast(table.data, steps, level=percents, future=ahead, **options)
            return _deliver(shared, form, result, {})
        fitted = etsjax.fit(table.data, **options)
    forecasts, pictures = fitted.forecast(steps, future=ahead), {}
    if plot is not None:
        drawing = forecasts.plot(percents or (80, 95), series=shared.chosen(fitted._dataset))
        pictures[plot] = _pictures.encoded(drawing, plot)
    result = forecasts.to_frame(percents) if total is None else forecasts.totals(total)
    _deliver(shared, form, result, pictures)


@app.command()
@with_shared
def fit(
    shared: Shared,
    *,
    save: str = option("FILE", "Where to save it: a .etsjax file.", "--fit", default=...),
) -> None:
    """Fit every series and save the fit. Writes its summary."""
    if not _saved.is_saved(save):
        raise ValueError(f"a saved fit is known by its name, so end {save!r} with {_saved.SUFFIX}")
    form = _prepare(shared, [], saved=save)
    table, options = shared.load()
    fitted = etsjax.fit(table.data, **options)
    with _saved.locked(save):
        _saved.save(fitted, table.reading, save)
    _deliver(shared, form, fitted.summary(), {})


@app.command()
@with_shared
def update(
    shared: Shared,
    *,
    save: str = option("FILE", "The saved fit, which is replaced.", "--fit", default=...),
    restate: bool = Option(False, "--restate", help="Accept rows that change old ones."),
    refit: bool = Option(True, help="Refit the series that the new rows contradict."),
) -> None:
    """Add a file's rows to a saved fit. Writes its summary."""
    form = _prepare(shared, [], saved=save)
    _deliver(shared, form, _saved.updated(shared, save, restate, refit).summary(), {})


@app.command()
@with_shared
def backtest(
    shared: Shared,
    *,
    horizon: str = _HORIZON,
    level: Texts = _LEVELS,
    windows: int = option("N", "The number of cutoffs.", default=3),
    step: str | None = option("STEPS", "Between cutoffs; by default the horizon."),
    train_size: str | None = option("STEPS", "Fit to only this much before a cutoff."),
    refit: bool = Option(True, help="Estimate at every cutoff, or at the first alone."),
    plot: str | None = option("FILE", "Draw the windows over the data."),
) -> None:
    """Forecast the end of every series from earlier cutoffs, beside what happened."""
    form, percents = _prepare(shared, [plot]), limits.percentages(levels(level))
    table, options = shared.load()
    result = etsjax.backtest(
        table.data,
        number_or_text(horizon),
        windows=windows,
        step=number_or_text(step),
        train_size=number_or_text(train_size),
        refit=refit,
        level=percents,
        **options,
    )
    if plot is None:
        return _deliver(shared, form, result, {})
    from etsjax._plots.forecasts import backtest_figure

    model, settings = options.pop("model"), Options(**options)
    dataset, names = settings.read(table.data), list(settings.methods(model))
    figure = backtest_figure(dataset, result, names, shared.chosen(dataset))
    _deliver(shared, form, result, {plot: _pictures.encoded(figure, plot)})


@app.command()
@with_shared
def report(
    shared: Shared,
    *,
    part: Part | None = option(None, "Write this table of every series, not the text.", "--table"),
    plot: str | None = option("FILE", "Draw one series' components."),
    plot_residuals: str | None = option("FILE", "Draw its residuals."),
) -> None:
    """Describe the fitted models: parameters, initial states, variance and criteria."""
    form = _prepare(shared, [plot, plot_residuals])
    if part is None and form != "csv":
        raise ValueError(f"the report is text: choose a --table to write as {form}")
    if (plot or plot_residuals) and len(shared.model or ()) > 1:
        raise ValueError("these plots show one model: give --model once")
    if _saved.is_saved(shared.file):
        fit = _saved.load(shared, shared.file)
    else:
        table, options = shared.load()
        fit = etsjax.fit(table.data, **options)
    series = shared.chosen(fit._dataset)
    pictures = {}
    for path, draw in ((plot, fit.plot_components), (plot_residuals, fit.plot_residuals)):
        if path is not None:
            pictures[path] = _pictures.encoded(draw(series), path)
    if part is not None:
        return _deliver(shared, form, getattr(fit, part)(), pictures)
    text = fit.report(series).replace("with series=, or see summary()", "with --series")
    _outputs.write({**pictures, shared.output: io.BytesIO(f"{text}\n".encode())})


def _prepare(
    shared: Shared, plots: list[str | None], future: str | None = None, saved: str | None = None
) -> str:
    """Refuse outputs that cannot be written before any work is done. Returns the table's form."""
    for plot in plots:
        if plot is not None:
            _pictures.prepare(plot)
    _outputs.check([shared.output, *plots, saved], [shared.file, future, shared.holidays])
    return _outputs.table_format(shared.output, shared.format)


def _deliver(shared: Shared, form: str, result: Frame, pictures: dict[str, BinaryIO]) -> None:
    if not isinstance(result, pd.DataFrame):  # a fit that was saved from Polars
        result = pd.DataFrame(result.to_dict(as_series=False))
    with writing.encoded(result, form, shared.workers) as file:
        _outputs.write({**pictures, shared.output: file})
