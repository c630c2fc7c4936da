"""Ids and other labels that may be one, spelt in two ways."""

import warnings

import pandas as pd


def warn_of_twins(labels: pd.Index, what: str) -> None:
    if (alike := _folded(labels)).has_duplicates:
        first, second = labels[alike == alike[alike.duplicated()][0]][:2]
        warnings.warn(f"{first!r} and {second!r} are read as two {what}", stacklevel=2)


def refuse_respelt(labels: pd.Index, known: pd.Index) -> None:
    """A new label that stands in the place of a `known` one, as a spreadsheet may leave it."""
    new = labels.difference(known)
    if len(rounded := new[new.str.fullmatch(r"\d([.,]\d+)?E\+\d\d")]):
        raise ValueError(f"{rounded[0]!r} seems to be a long code that was rounded: write it whole")
    absent = known.difference(labels)
    garbled = absent.str.encode("utf-8").str.decode("cp1252", errors="replace")
    meant = dict(zip([*_bare(absent), *_bare(garbled)], [*absent] * 2, strict=True))
    for label, bare in zip(new, _bare(new), strict=True):
        if bare in meant:
            raise ValueError(
                f"{label!r} seems to be the history's {meant[bare]!r}. Write it so, in the right "
                "--encoding, or give each a row if they differ"
            )


def _folded(labels: pd.Index) -> pd.Index:
    return labels.str.normalize("NFKC").str.casefold().str.rstrip(".")


def _bare(labels: pd.Index) -> pd.Index:
    """A spreadsheet turns `007` into `7`, and pandas turns `7` into `7.0`."""
    return _folded(labels).str.replace(r"^0+\B|(?<=\d)\.0+$", "", regex=True)
