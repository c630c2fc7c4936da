"""The commands: arguments and files in, tables out."""

import io
from dataclasses import replace
from enum import StrEnum
from importlib.metadata import version
from typing import Annotated, BinaryIO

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
from etsjax.cli._shared import Shared, levels, number_or_text, output_option, with_shared

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Part = StrEnum(
    "Part",
    ["summary", "candidates", "components", "fitted", "accuracy", "diagnostics", "coefficients"],
)
Horizon = Annotated[
    str, Option("--horizon", "-h", metavar="STEPS", help="Steps ahead, or a span: '2 years'.")
]
Saved = Annotated[str, Option("--fit", metavar="FILE", help="Where to save it: a .etsjax file.")]
Levels = Annotated[
    list[str] | None,
    Option("--level", "-l", metavar="PERCENT", help="Prediction intervals to add, such as 80,95."),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"etsjax {version('etsjax')}")
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Forecast the series in a CSV or Parquet file by exponential smoothing."""


@app.command()
@with_shared
def forecast(
    shared: Shared,
    *,
    horizon: Horizon,
    level: Levels = None,
    future: Annotated[
        str | None, Option(metavar="FILE", help="The regressors' values over the horizon.")
    ] = None,
    total: Annotated[
        float | None, Option(metavar="Q", help="Write this quantile of each series' total: 0.95.")
    ] = None,
    plot: Annotated[str | None, output_option("FILE", "Draw fan charts: .png, .svg, .pdf.")] = None,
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
def fit(shared: Shared, *, save: Saved) -> None:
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
    save: Annotated[str, Option("--fit", metavar="FILE", help="The saved fit, which is replaced.")],
    restate: Annotated[bool, Option("--restate", help="Accept rows that change old ones.")] = False,
    refit: Annotated[bool, Option(help="Refit the series that the new rows contradict.")] = True,
) -> None:
    """Add a file's rows to a saved fit. Writes its summary."""
    form = _prepare(shared, [], saved=save)
    _deliver(shared, form, _saved.updated(shared, save, restate, refit).summary(), {})


@app.command()
@with_shared
def backtest(
    shared: Shared,
    *,
    horizon: Horizon,
    level: Levels = None,
    windows: Annotated[int, Option(metavar="N", help="The number of cutoffs.")] = 3,
    step: Annotated[
        str | None, Option(metavar="STEPS", help="Between cutoffs; by default the horizon.")
    ] = None,
    train_size: Annotated[
        str | None, Option(metavar="STEPS", help="Fit to only this much before a cutoff.")
    ] = None,
    refit: Annotated[bool, Option(help="Estimate at every cutoff, or at the first alone.")] = True,
    plot: Annotated[str | None, output_option("FILE", "Draw the windows over the data.")] = None,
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
    part: Annotated[
        Part | None, Option("--table", help="Write this table of every series, not the text.")
    ] = None,
    plot: Annotated[str | None, output_option("FILE", "Draw one series' components.")] = None,
    plot_residuals: Annotated[str | None, output_option("FILE", "Draw its residuals.")] = None,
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
