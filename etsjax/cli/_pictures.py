"""`--plot`: figures as files, drawn with no display. matplotlib is slow to import."""

import io
from pathlib import Path
from typing import Any, BinaryIO

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def prepare(path: str) -> None:
    import matplotlib

    if _format(path) not in _FORMATS:
        raise ValueError(f"a plot is a .png, .svg, .pdf or .jpg file, not {path!r}")
    matplotlib.use("Agg")


def encoded(drawing: Any, path: str) -> BinaryIO:
    """`drawing` is a figure, or the axes of one."""
    from matplotlib import pyplot as plt

    file = io.BytesIO()
    drawing.figure.savefig(file, format=_format(path), dpi=150)
    plt.close(drawing.figure)
    file.seek(0)
    return file


def _format(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")
