"""The options that every command takes."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import pandas as pd
from typer import Argument, Option

from etsjax._options import Options
from etsjax._tables.dataset import Dataset
from etsjax._tables.hierarchy import chains_of
from etsjax.cli._files.history import Reading
from etsjax.cli._files.holidays import read_holidays
from etsjax.cli._files.reading import Table, read_table
from etsjax.cli._files.sheet import PIPE
from etsjax.cli._models import methods, parse_models

Format = StrEnum("Format", ["csv", "tsv", "parquet"])
Decimal = StrEnum("Decimal", ["point", "comma"])


def _group(title: str | None) -> Callable[..., Any]:
    def option(metavar: Any, text: str, *names: str, default: Any = None, **more: Any) -> Any:
        return Option(default, *names, metavar=metavar, help=text, rich_help_panel=title, **more)

    return option


option = _group(None)
_model, _columns, _text, _output = map(_group, ("Model", "Columns", "Reading", "Output"))
_METHODS = ", ".join(each.__name__ for each in methods().values())
_POOLS: dict[tuple[str, ...], bool | None] = {(): None, ("all",): True, ("none",): False}

Texts = list[str] | None  # of an option that may be repeated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shared:
    """Each default describes its option to typer, which gives every field a value."""

    file: str = Argument(PIPE, help="A CSV or Parquet file, or - for standard input.")
    model: Texts = _model(
        "MODEL",
        f"combined (the default), auto, a code such as MAdM, or one of {_METHODS}. Options go in "
        "brackets and a label in front: 'slow=ANN(alpha=0.1)'. Repeat it to compare models.",
        "--model",
        "-m",
    )
    period: Texts = _model("N", "Steps in a season; by default from the dates. Several: 24,168.")
    signs: Texts = _model("NAME=SIGN", "A regressor's sign: price=-1. May be repeated.")
    pool: Texts = _model("NAME", "A column of groups to learn from, all or none. May be repeated.")
    holidays: str | None = _model("PLACE", "A country such as US-TX, or a file of ds and name.")
    absent: str | None = _model("WORD", "What an absent row means: zero or missing.")
    hierarchy: str | None = _model("KEYS", "Key columns to add up by: 'region/store * item'.")
    reconcile: str | None = _model("HOW", "shrink (default), variance, structural or bottom-up.")
    freq: str | None = _model("STEP", "The step between rows: month, 15min.")
    transform: str | None = _model("NAME", "log, boxcox or a Box-Cox lambda.")
    nonnegative: bool | None = _model(
        None, "Keep forecasts at or above zero. The default model follows the data."
    )
    ceiling: float | None = _model("N", "Keep forecasts at or below this.")
    workers: int | None = _model("N", "The most CPU threads to use.", min=1)
    id_col: Texts = _columns("NAME", "The column that names the series. May be repeated.")
    time_col: Texts = _columns("NAME", "The column of times. Repeat it for times in parts.")
    target_col: Texts = _columns("NAME", "The column of values. Repeat it in a wide file.")
    regressors: Texts = _columns("NAME", "A column that explains the series. May be repeated.")
    date_format: str | None = _text(
        "FORMAT", "dmy, mdy, ymd, excel, unix, integer, or like '%d.%m.%Y'."
    )
    time_zone: str | None = _text("ZONE", "The calendar's zone: Europe/Paris.")
    decimal: Decimal | None = _text(None, "The decimal mark.")
    missing: Texts = _text("TEXT", "A cell that means no value. May be repeated.")
    separator: str | None = _text("CHAR", "What is between fields, or 'tab'.")
    encoding: str | None = _text("NAME", "If it is not UTF-8: cp1252, utf-16.")
    output: str = _output(
        "FILE", "Where to write, or - for standard output.", "--output", "-o", default=PIPE
    )
    format: Format | None = _output(None, "By default from the output's suffix, or csv.")
    series: Texts = _output("ID", "A series to plot or report. May be repeated.")

    def load(self) -> tuple[Table, dict[str, Any]]:
        """The data, and the keywords of `etsjax.fit`. A bad model is refused before reading."""
        model = parse_models(self.model or ["combined"])
        signs = (each.rpartition("=") for each in self.signs or ())
        as_given = "holidays absent hierarchy reconcile nonnegative ceiling workers regressors"
        options: dict[str, Any] = {name: getattr(self, name) for name in as_given.split()} | {
            "signs": {name or sign: number_or_text(sign) for name, _, sign in signs},
            "period": levels(self.period),
            "pool": _POOLS.get(tuple(self.pool or ()), self.pool),
            "freq": number_or_text(self.freq or ("1" if self.date_format == "integer" else None)),
            "transform": number_or_text(self.transform),
        }
        Options(**options).methods(model)
        table = read_table(self.file, self.reading(Reading()))
        if self.holidays and Path(self.holidays).is_file():
            options["holidays"] = read_holidays(self.holidays, table.reading, table.history())
        names = table.names
        columns = {"id_col": names.id, "time_col": names.time, "target_col": names.target}
        if isinstance(table.data, pd.DataFrame) and names.time not in table.data.columns:
            del columns["target_col"]
        return table, {"model": model, **options, **columns}

    def chosen(self, dataset: Dataset) -> list[object] | None:
        """`--series`, which names each as a plot's title does."""
        if not self.series:
            return None
        titles = {dataset.ids.title(row): value for row, value in enumerate(dataset.ids.values)}
        return [titles.get(each, each) for each in self.series]

    def refuse_model_options(self) -> None:
        """A saved fit has its own."""
        for field in dataclasses.fields(self):
            panel = getattr(field.default, "rich_help_panel", None)
            if panel == "Model" and getattr(self, field.name) is not None:
                raise ValueError(f"a saved fit keeps its own options, so drop --{field.name}")

    def reading(self, earlier: Reading) -> Reading:
        """The options that were given, over those of an `earlier` file."""
        chains = chains_of(self.hierarchy) if self.hierarchy else ()
        given: dict[str, Any] = {
            "id_cols": tuple(self.id_col or (name for chain in chains for name in chain)),
            "time_cols": tuple(self.time_col or ()),
            "target_cols": tuple(self.target_col or ()),
            "regressors": tuple(self.regressors or ()),
            "pool": () if tuple(self.pool or ()) in _POOLS else tuple(self.pool or ()),
            "date_format": self.date_format,
            "time_zone": self.time_zone,
            "decimal": self.decimal and {"point": ".", "comma": ","}[self.decimal],
            "missing": (*earlier.missing, *(self.missing or ())),
            "separator": "\t" if self.separator in ("tab", "\\t") else self.separator,
            "encoding": self.encoding,
            "workers": self.workers,
        }
        return dataclasses.replace(earlier, **{name: v for name, v in given.items() if v})


def with_shared(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `Shared` in place of a command's first parameter."""
    shared = inspect.signature(Shared).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *shared.values()]

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        command(Shared(**{name: values.pop(name) for name in shared}), **values)

    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


def number_or_text(text: str | None) -> Any:
    if text is None or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", text):
        return text
    return float(text) if "." in text else int(text)


def levels(texts: Sequence[str] | None) -> list[float] | None:
    """`--level 80 --level 95`, or `--level 80,95`."""
    parts = [part.strip(" %") for text in texts or () for part in text.split(",")]
    return [number_or_text(part) for part in parts] or None
