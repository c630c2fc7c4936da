"""What a person reads: reports, and previews for a terminal or a notebook."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from etsjax._methods.protocol import OK, Columns, Fitted
from etsjax._tables.dataset import Dataset
from etsjax._tables.ids import Keys

PREVIEW_ROWS = 12


class Report(str):
    """Text that shows as itself at a prompt, not as a quoted string."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Preview:
    """The first rows of a table, under a title."""

    title: str
    columns: list[tuple[str, Iterable[Any]]]
    total: int

    def as_text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        return "\n".join([self.title, *lines, *self._rest(len(cells) - 1)])

    def as_html(self) -> str:
        header, *body = self._cells()
        table = pd.DataFrame(body, columns=header).to_html(index=False, border=0)
        rest = "".join(f"<p>{line}</p>" for line in self._rest(len(body)))
        return f"<div><p><strong>{escape(self.title)}</strong></p>{table}{rest}</div>"

    def _cells(self) -> list[list[str]]:
        columns = [[header, *map(cell, values)] for header, values in self.columns]
        return [list(row) for row in zip(*columns, strict=True)]

    def _rest(self, shown: int) -> list[str]:
        return [f"and {counted(self.total - shown, 'more row')}"] * (self.total > shown)


def key_columns(dataset: Dataset, rows: np.ndarray) -> list[tuple[str, Iterable[Any]]]:
    ids = dataset.ids.plain(rows)
    columns = zip(*ids, strict=True) if isinstance(dataset.ids, Keys) else [ids]
    shown = (["(all)" if key is None else key for key in column] for column in columns)
    return list(zip(dataset.names.keys, shown, strict=True))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cell(value: object) -> str:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.0f}" if 1e6 <= abs(float(value)) < 1e12 else f"{value:.6g}"


def chosen(summary: Columns, row: int) -> str:
    """A series' model, in words."""
    chance = summary["chance_of_sale"][row] if "chance_of_sale" in summary else 1.0
    return summary["model"][row] + f" with a {chance:.0%} chance of a sale" * bool(chance < 0.995)


def series_report(
    dataset: Dataset, row: int, name: str | None, fitted: Fitted, summary: Columns
) -> str:
    calendar, length = dataset.calendar, int(dataset.lengths[row])
    span = f" from {calendar.text(row, 0)} to {calendar.text(row, length - 1)}" if length else ""
    lines = [
        f"Series: {dataset.ids.title(row)}",
        f"Data:   {counted(length, 'step')}{span}, period {dataset.period}",
    ]
    if name is not None:
        lines.append(f"Name:   {name}")
    if fitted.status[row] != OK:
        return "\n".join([*lines, f"Not fitted: {fitted.status[row]}"])
    weight = summary["weight"][row] if "weight" in summary else 1.0
    share = f", the best candidate, with weight {weight:.3g}" if weight < 1 else ""
    lines.append(f"Model:  {chosen(summary, row)}{share}")
    for title, figures in fitted.details(row).items():
        if figures:
            lines += ["", title, *_figures(figures)]
    return "\n".join(lines)


def _figures(figures: dict[str, float | tuple[float, float]]) -> list[str]:
    width = max(map(len, figures))
    lines = []
    for name, figure in figures.items():
        value, *errors = figure if isinstance(figure, tuple) else (figure,)
        error = f"  (standard error {cell(errors[0])})" if errors else ""
        lines.append(f"  {name:<{width}}  {cell(value):>12}{error}")
    return lines
