"""Regressors that are text or categories: a column of 0 and 1 for each level but the baseline."""

from dataclasses import replace

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import Panel, SeriesError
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
    if len(texts) > MAX_LEVELS:
        raise ValueError(
            f"the regressor {name!r} has {len(texts):,} levels, past the limit of {MAX_LEVELS}"
        )
    baseline = _BLANK if _BLANK in texts else texts[np.bincount(codes).argmax()]
    return baseline, *texts.drop(baseline)


def indicators(name: str, column: Column, levels: tuple[str, ...]) -> dict[str, np.ndarray]:
    """A `SeriesError` gives the row of a level that is not known."""
    codes, texts = _as_text(column)
    places, blank = pd.Index(levels).get_indexer(texts)[codes], (texts == _BLANK)[codes]
    if (unknown := (places < 0) & ~blank).any():
        row = int(unknown.argmax())
        raise SeriesError(
            row, f"the level {texts[codes[row]]!r} was not in the fitted data, so fit again with it"
        )
    return {
        f"{name}={level}": np.where(places < 0, np.nan, places == place)
        for place, level in enumerate(levels[1:], start=1)
    }


def with_own_baselines(panel: Panel, levels: dict[str, tuple[str, ...]]) -> Panel:
    """A series that never has the baseline takes its commonest level for it."""
    regressors, seen = dict(panel.regressors), ~np.isnan(panel.values)
    for name, (_, *others) in levels.items():
        headers = [f"{name}={level}" for level in others]
        counts = np.array(
            [panel.reduce(np.add, 1 * (seen & (regressors[h] == 1)), 0) for h in headers]
        )
        for place, header in enumerate(headers):
            own = (counts.sum(axis=0) == panel.counts) & (counts.argmax(axis=0) == place)
            regressors[header] = regressors[header] * ~own[panel.rows]
    return replace(panel, regressors=regressors) if levels else panel


def _as_text(column: Column) -> tuple[np.ndarray, pd.Index]:
    """A code for each row, and the sorted texts, where null is blank."""
    codes, values = pd.factorize(frames.decoded(column).to_numpy(), use_na_sentinel=False)
    texts = [
        _BLANK if pd.isna(v) else str(int(v) if isinstance(v, float) and v % 1 == 0 else v).strip()
        for v in values
    ]
    merged, distinct = pd.Index(texts, dtype=object).factorize(sort=True)
    return merged[codes], distinct
