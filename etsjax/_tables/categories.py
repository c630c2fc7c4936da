"""Regressors that are text or categories: a column of 0 and 1 for each level but the baseline."""

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import refuse_rows
from etsjax._tables import frames
from etsjax._tables.frames import Column

MAX_LEVELS = 100
_BLANK = ""


def levels_of(name: str, column: Column) -> tuple[str, ...] | None:
    """The baseline first: a blank, as on a day with no event, or else the commonest level.

    None for numbers, and for text among which are any, since the rest may be mistyped.
    """
    dtype = frames.series_of(column).dtype
    if dtype not in (nw.String, nw.Object, nw.Categorical, nw.Enum):
        return None
    codes, texts = _as_text(column)
    if dtype in (nw.String, nw.Object):
        numbers = pd.to_numeric(texts, errors="coerce").notna() | texts.isin(["True", "False"])
        if numbers.any() or (texts == _BLANK).all():
            return None
    baseline = _BLANK if _BLANK in texts else texts[np.bincount(codes).argmax()]
    return _within_limit(name, (baseline, *texts.drop(baseline)))


def extended(name: str, column: Column, levels: tuple[str, ...]) -> tuple[str, ...]:
    """These levels, and then the column's new ones."""
    new = _as_text(column)[1].difference([_BLANK, *levels])
    return _within_limit(name, (*levels, *new))


def headers(name: str, levels: tuple[str, ...]) -> list[str]:
    return [f"{name}={level}" for level in levels[1:]]


def indicators(name: str, column: Column, levels: tuple[str, ...]) -> dict[str, np.ndarray]:
    """A `SeriesError` gives the row of a level that is not known."""
    codes, texts = _as_text(column)
    places, blank = pd.Index(levels).get_indexer(texts)[codes], (texts == _BLANK)[codes]
    cause = "was not in the fitted data, so fit again with it"
    refuse_rows((places < 0) & ~blank, lambda row: f"the level {texts[codes[row]]!r} {cause}")
    return {
        header: np.where(places < 0, np.nan, places == place)
        for place, header in enumerate(headers(name, levels), start=1)
    }


def _within_limit(name: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    if (n := len(levels)) > MAX_LEVELS:
        raise ValueError(f"the regressor {name!r} has {n:,} levels, past the limit of {MAX_LEVELS}")
    return levels


def _as_text(column: Column) -> tuple[np.ndarray, pd.Index]:
    """A code for each row, and the sorted texts, where null is blank."""
    codes, values = pd.factorize(frames.decoded(column).to_numpy(), use_na_sentinel=False)
    texts = [
        _BLANK if pd.isna(v) else str(int(v) if isinstance(v, float) and v % 1 == 0 else v).strip()
        for v in values
    ]
    merged, distinct = pd.Index(texts, dtype=object).factorize(sort=True)
    return merged[codes], distinct
