"""From the engine's chunks of weighted candidates to one `ETSFit`."""

from typing import NamedTuple

import numpy as np

from etsjax._engine.coefficients import coefficient_errors
from etsjax._engine.fitting import Candidates, Request
from etsjax._engine.models import Models, joined
from etsjax._methods.ets import spikes
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.preparation import Prepared
from etsjax._methods.protocol import OK
from etsjax._methods.recursions import Recursions
from etsjax.core._model.bounds import free_parameters
from etsjax.core._model.types import Form, Smoothing, State, label, take_lanes

_LONE_VALUE_SPREAD = 0.25  # one value has no errors to measure, so take this share of its size


class Piece(NamedTuple):
    """What is kept of a chunk: every candidate's figures, and the models that have weight."""

    tried: tuple[np.ndarray, ...]  # row, code, deviance and k
    recursions: Recursions
    code: np.ndarray
    standard_errors: np.ndarray


def piece(prepared: Prepared, request: Request, found: Candidates, weight: np.ndarray) -> Piece:
    panel, kept = prepared.panel, np.flatnonzero(weight)
    kept = kept[np.lexsort((-weight[kept], found.row[kept]))]
    row, code, weight, models = take_lanes((found.row, found.code, weight, found.models), kept)
    lone = panel.counts[row] == 1
    models = models._replace(sigma2=np.where(lone, _LONE_VALUE_SPREAD**2, models.sigma2))
    errors = np.zeros((0, len(row)))
    if panel.regressors:
        spreads = np.stack([spread[row] for spread in prepared.spreads.values()])
        errors = coefficient_errors(panel, row, models, request.seasonal[code])
        per_unit = 1 / np.where(spreads > 0, spreads, np.inf)
        errors = np.where(spreads > 0, errors * per_unit, np.inf)
        models = models._replace(coefficients=models.coefficients * per_unit)
    places = {name: getattr(prepared, name) for name in ("unit", "first", "gap", "centres")}
    tried = found.row, found.code, found.deviance, found.parameters
    return Piece(tried, Recursions.of(models, row, weight, **places), code, errors)


def assembled(
    prepared: Prepared, request: Request, status: np.ndarray, pieces: list[Piece], combined: bool
) -> ETSFit:
    pieces = pieces or [piece(prepared, request, _no_candidates(prepared), np.zeros(0))]
    panel, shape = prepared.panel, (len(status), len(request.codes))
    loglik, parameters = np.full(shape, np.nan), np.zeros(shape, np.int32)
    rescaling = panel.counts * np.log(prepared.unit)
    for row, code, deviance, k in (each.tried for each in pieces):
        loglik[row, code], parameters[row, code] = -deviance / 2 - rescaling[row], k
    recursions, order = Recursions.merged([each.recursions for each in pieces])
    code, errors = take_lanes(joined([(p.code, p.standard_errors) for p in pieces]), order)
    free = free_parameters(request.forms, request.seasonal, request.bounds)
    surprised, (row, step) = np.zeros(len(panel), bool), prepared.discounted
    surprised[row[step >= (prepared.lengths - prepared.gap)[row]]] = True
    return ETSFit(
        status=_with_failures(status, recursions, loglik, request),
        recursions=recursions,
        code=code,
        codes=request.codes,
        estimated=np.sum(np.broadcast_arrays(*free), axis=0),
        count=panel.counts,
        loglik=loglik,
        parameters=parameters,
        standard_errors=errors,
        combined=combined,
        discounted=prepared.discounted,
        lengths=prepared.lengths,
        ordinary=spikes.ordinary_errors(panel),
        surprised=surprised,
        later_count=np.zeros(len(panel), np.int64),
        later_squares=np.zeros(len(code)),
        ranges=prepared.ranges,
    )


def _no_candidates(prepared: Prepared) -> Candidates:
    none, index = np.zeros(0), np.zeros(0, np.int64)
    state, coefficients = State(none, none), np.zeros((len(prepared.centres), 0))
    models = Models(Form(*[none > 0] * 5), Smoothing(*[none] * 4), state, state, none, coefficients)
    return Candidates(index, index, models, none, none, none, index, none)


def _with_failures(
    status: np.ndarray, recursions: Recursions, loglik: np.ndarray, request: Request
) -> np.ndarray:
    """Add the causes that only the search brings to light."""
    failed = (status == OK) & np.isnan(recursions.of_leaders(recursions.weight))
    name, status = label(request.codes[0]), status.copy()
    status[failed] = (
        f"{name} has no admissible fit whose one-step forecasts stay finite, and positive if it is "
        "multiplicative; free its parameters, or use an additive model"
    )
    status[failed & np.isfinite(loglik).any(axis=1)] = (
        f"every fit of {name} gives forecasts that run away; use an additive model"
    )
    return status
