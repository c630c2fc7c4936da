"""`--plot`: figures as files, drawn with no display."""

import io
from pathlib import Path
from typing import BinaryIO

import matplotlib
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def prepare(path: str) -> None:
    if _format(path) not in _FORMATS:
        raise ValueError(f"a plot is a .png, .svg, .pdf or .jpg file, not {path!r}")
    matplotlib.use("Agg")


def encoded(drawing: Axes | Figure, path: str) -> BinaryIO:
    figure, file = drawing.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format=_format(path), dpi=150)
    plt.close(figure)
    file.seek(0)
    return file


def _format(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")
