"""The spectral estimate of psi = target share / source share, from mappers' co-occurrences."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesope.cells.sums import RARE
from bayesope.cells.vocabulary import OTHER
from bayesope.frequentist import moments
from bayesope.frequentist.arguments import documented
from bayesope.frequentist.moments import Unidentified, blocks
from bayesope.names import listing
from bayesope.options.priors import Priors
from bayesope.problems import InputError
from bayesope.shift.em import refine
from bayesope.shift.latent_class import Likelihood
from bayesope.statistics import ABSTAINED, NOT_AUDITED, NOT_RUN, CellStatistics

_FEWEST_ROWS = 0.5  # an intent is never given fewer of the log's rows, so that psi is finite
_RAREST_LABEL_ROWS = 0.05  # nor a confusion entry fewer, so that no cell is impossible
_LARGEST_NOISE = 0.5  # relative standard error of an intent's mass in the log's moments
_LARGEST_NEGATIVE_MASS = 0.1  # in a row of a confusion matrix read off two mappers
_FAINT = 1e-6  # imaginary rows, where the estimate should be the likelihood's alone


@documented()
@dataclass(frozen=True)
class SpectralFit:
    """A point estimate of the shift and of the mappers' errors.

    method: "steady" or "paper".
    route: "three_mappers" or "two_mappers" (moments), "labels" (every row's intent is known),
        "likelihood" (EM, where the steady method's moments fail) or "none" (where the paper's do:
        every array is NaN).
    reason: Why the moments failed, on the last two routes.
    psi: (intent,) target share / source share.
    source_share: (intent,) the mix of the log.
    target_share: (intent,) the mix of the target; the source's without one.
    confusion: (mapper, intent, label) P(label | intent).
    psi_given_cell: (cell,) E[psi | cell] in the log.
    mappers: The first axis of `confusion`.
    mappers_used: The paper's a, b and c. The last agrees most with the others.
    condition_number: That of the log's symmetrised moment; None without moments.
    eigenvalue_gap: The least distance between two ratios.
    loadings: (mapper used, label, intent) matrices that undo each mapper's confusion.
    """

    method: str
    route: str
    reason: str | None
    psi: np.ndarray
    source_share: np.ndarray
    target_share: np.ndarray
    confusion: np.ndarray
    psi_given_cell: np.ndarray
    mappers: tuple[str, ...]
    mappers_used: tuple[str, ...]
    condition_number: float | None
    eigenvalue_gap: float | None
    loadings: np.ndarray | None = None


@documented("psi, the shares and the confusion matrices, and the route that gave them.")
def estimate_spectral(cells: CellStatistics, method: str = "steady") -> SpectralFit:
    """Estimate psi by the method of moments.

    method: "paper" is Procedure 3 of the intent-shift paper: the eigenvalues of the whitened target
        moment, which may be negative. "steady" symmetrises both tables with the log's matrices,
        finds the intents in the log's third moments and reads psi off the diagonal. It is finite
        and non-negative for any cells.
    """
    if method not in ("steady", "paper"):
        raise InputError(f"method is {method!r}; use 'steady' or 'paper'.")
    try:
        return _steady(cells) if method == "steady" else _paper(cells)
    except Unidentified as failure:
        if method == "paper":
            return _no_answer(cells, str(failure))
        return _by_likelihood(cells, "likelihood", str(failure) + _left_out(cells))


def forecast(cells: CellStatistics, fit: SpectralFit, target_share: np.ndarray) -> SpectralFit:
    """The fit for a stated mix of intents, where the cells have no target."""
    return _with_shift(cells, fit, target_share / fit.source_share, target_share)


def choose_mappers(cells: CellStatistics) -> list[int]:
    """Up to three mappers, best last, by a rule that ignores the order of rows and columns.

    Those of `_fine_mappers` are ranked by their median agreement with the others in the log, then
    by name. A copy of a better one goes to the back.
    """
    logged = cells.source_count > 0
    outputs, count = np.asfortranarray(cells.outputs[logged]), cells.source_count[logged]
    fine = _fine_mappers(cells)
    if len(fine) < 2:
        return fine
    named = (outputs != NOT_RUN) & (outputs < len(cells.intents))
    agreed: dict[int, list[float]] = {m: [] for m in fine}
    copies = set()
    for a, b in combinations(fine, 2):
        same = outputs[:, a] == outputs[:, b]
        agreed[a].append(count @ (same & named[:, a]))
        agreed[b].append(agreed[a][-1])
        if same.all():
            copies.add(b)
    ranked = sorted(fine, key=lambda m: (m in copies, -np.median(agreed[m]), m))
    return ranked[:3][::-1]


def _fine_mappers(cells: CellStatistics) -> list[int]:
    """The mappers that use as many labels in the log as there are intents.

    Abstention and pooled strays do not count: they seldom depend on the intent, and then cannot
    part two intents to which a coarse mapper gives one label.
    """
    intents = len(cells.intents)
    telling = [
        place < intents or label not in (ABSTAINED, OTHER, RARE)
        for place, label in enumerate(cells.labels)
    ]
    used = (
        np.bincount(output[output != NOT_RUN], minlength=len(telling))
        for output in cells.outputs[cells.source_count > 0].T
    )
    return [m for m, rows in enumerate(used) if np.count_nonzero(rows[telling]) >= intents]


def _left_out(cells: CellStatistics) -> str:
    """Why the moments had fewer than three mappers, if the tables have more."""
    fine = _fine_mappers(cells)
    coarse = [name for m, name in enumerate(cells.mappers) if m not in fine]
    if len(fine) >= 3 or not coarse:
        return ""
    return f" (left out, for using fewer labels than there are intents: {listing(coarse)})"


def _steady(cells: CellStatistics) -> SpectralFit:
    occupied = cells.source_count + cells.target_count > 0
    if len(cells.intents) == 1 or (cells.audited[occupied] != NOT_AUDITED).all():
        return _by_likelihood(cells, "labels", None)
    used = choose_mappers(cells)
    if len(used) == 3:
        whitening, outputs, count = _whiten(cells, used)
        loadings = moments.third_moment_loadings(whitening.views, outputs, count)
        condition_number = whitening.condition_number
    elif len(used) == 2:
        loadings, condition_number = _two_mappers(cells, used)
    else:
        raise Unidentified(
            f"moments need two mappers with a label for every intent, and the log has {len(used)}"
        )
    confusion, source_share, order = _unmix(cells, used, loadings)
    loadings = loadings[..., order]
    psi = np.maximum(_diagonal_ratios(cells, used, loadings), 0)
    if not psi.any():
        raise Unidentified("the target's moments match none of the log's intents")
    if cells.target_count.any():
        psi /= psi @ source_share
    fit = _unshifted(cells, "steady", used, source_share, confusion)
    return _by_moments(cells, fit, psi, loadings, condition_number)


def _paper(cells: CellStatistics) -> SpectralFit:
    used, intents = choose_mappers(cells), len(cells.intents)
    if len(used) < 3 or intents < 2:
        raise Unidentified("the paper's method needs two intents and three mappers that use them")
    if not cells.target_count.any():
        raise Unidentified("the paper's method needs a target")
    whitening = _whiten(cells, used)[0]
    target = moments.pair_moments(cells.outputs[:, used], cells.target_count, len(cells.labels))
    whitener = whitening.views[2]
    psi, rotation = np.linalg.eigh(whitener.T @ moments.symmetrise(target, intents) @ whitener)
    loadings = whitening.views @ rotation
    confusion, source_share, _ = _unmix(cells, used, loadings, align=False)
    # Procedure 2, with the whitening undone, and equation 13 as an assignment problem.
    columns = whitening.symmetrised @ loadings[2]
    columns /= np.where(columns.sum(0) == 0, 1, columns.sum(0))
    order = linear_sum_assignment(columns[:intents], maximize=True)[1]
    fit = _unshifted(cells, "paper", used, source_share[order], confusion[:, order])
    return _by_moments(cells, fit, psi[order], loadings[..., order], whitening.condition_number)


def _whiten(
    cells: CellStatistics, used: list[int]
) -> tuple[moments.Whitening, np.ndarray, np.ndarray]:
    """From the log's rows that all three mappers saw; also their distinct outputs and counts."""
    outputs, count, labels = cells.outputs[:, used], cells.source_count, len(cells.labels)
    seen, shape = (outputs != NOT_RUN).all(1) & (count > 0), (labels,) * 3
    keys, inverse = np.unique(np.ravel_multi_index(outputs[seen].T, shape), return_inverse=True)
    distinct = np.column_stack(np.unravel_index(keys, shape)), np.bincount(inverse, count[seen])
    return moments.whiten(moments.pair_moments(*distinct, labels), len(cells.intents)), *distinct


def _two_mappers(cells: CellStatistics, used: list[int]) -> tuple[np.ndarray, float]:
    if not cells.target_count.any():
        raise Unidentified("two mappers need a target as well as a log")
    first, second = cells.outputs[:, used].T
    source, target = (
        moments.co_occurrence(first, second, count, len(cells.labels))
        for count in (cells.source_count, cells.target_count)
    )
    loadings, condition = moments.two_mapper_loadings(source, target, len(cells.intents))
    columns = np.concatenate([source @ loadings[1], source.T @ loadings[0]], axis=1)
    if (np.abs(columns).sum(0) > (1 + 2 * _LARGEST_NEGATIVE_MASS) * np.abs(columns.sum(0))).any():
        raise Unidentified("two mappers need ratios that differ, and some are too close")
    return loadings, condition


def _unmix(
    cells: CellStatistics, used: list[int], loadings: np.ndarray, align: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every mapper's confusion matrix, the source shares, and the order that names the intents."""
    labels, intents = loadings.shape[1:]
    confusion = np.zeros((len(cells.mappers), intents, labels))
    mass = np.zeros((len(used), intents))  # their product over two mappers is the source share
    for place, m in enumerate(used):
        partner = place - 1
        moment = moments.co_occurrence(
            cells.outputs[:, m], cells.outputs[:, used[partner]], cells.source_count, labels
        )
        columns = moment @ loadings[partner]
        mass[place] = columns.sum(0)
        confusion[m] = (columns * np.sign(mass[place])).T
    others = [m for m in range(len(cells.mappers)) if m not in used]
    count = cells.source_count + cells.target_count
    for part in moments.blocks(len(count), intents) if others else ():
        scores = moments.pair_scores(loadings, cells.outputs[part][:, used])
        for m in others:
            totals = moments.label_totals(cells.outputs[part, m], count[part], labels)
            confusion[m] += (totals @ scores).T
    rows = np.maximum(np.abs(mass[0] * mass[-1]) * cells.source_count.sum(), _FEWEST_ROWS)
    floor = _RAREST_LABEL_ROWS / np.maximum(rows, labels)[:, None]
    confusion = normalised(np.maximum(normalised(np.maximum(confusion, 0)), floor))
    order = np.arange(intents)
    if align:
        order = linear_sum_assignment(confusion[used, :, :intents].sum(0).T, maximize=True)[1]
    return confusion[:, order], normalised(rows)[order], order


def _diagonal_ratios(cells: CellStatistics, used: list[int], loadings: np.ndarray) -> np.ndarray:
    """Each intent's mean score in the target over that in the log."""
    outputs = cells.outputs[:, used]
    paired = (outputs != NOT_RUN).sum(1) >= 2
    counts = np.stack([cells.source_count, cells.target_count]) * paired
    totals, squares = np.zeros((2, 2, len(cells.intents)))
    for part in moments.blocks(len(outputs), len(cells.intents)):
        scores = moments.pair_scores(loadings, outputs[part])
        totals += counts[:, part] @ scores
        squares += counts[:, part] @ scores**2
    faint = np.flatnonzero(~(np.sqrt(squares[0]) < _LARGEST_NOISE * totals[0]))
    if len(faint):
        names = ", ".join(repr(cells.intents[k]) for k in faint[:5])
        more = f" and {len(faint) - 5} more" if len(faint) > 5 else ""
        raise Unidentified(f"the log's moments hold too little of {names}{more}")
    if not cells.target_count.any():
        return np.ones(len(cells.intents))
    if not counts[1].any():
        raise Unidentified("no two of the chosen mappers were run on the same target rows")
    return totals[1] / counts[1].sum() / (totals[0] / counts[0].sum())


def _unshifted(
    cells: CellStatistics, method: str, used: list[int], share: np.ndarray, confusion: np.ndarray
) -> SpectralFit:
    """What is known of the log alone, before `_with_shift`."""
    return SpectralFit(
        method=method,
        route="none",
        reason=None,
        psi=np.full(len(share), np.nan),
        source_share=share,
        target_share=share,
        confusion=confusion,
        psi_given_cell=np.full(len(cells.audited), np.nan),
        mappers=cells.mappers,
        mappers_used=tuple(cells.mappers[m] for m in used),
        condition_number=None,
        eigenvalue_gap=None,
    )


def _with_shift(
    cells: CellStatistics, fit: SpectralFit, psi: np.ndarray, share: np.ndarray
) -> SpectralFit:
    by_cell = np.ones(len(cells.audited))
    if (psi != 1).any():
        parts = intent_given_cell(cells, fit.confusion, fit.source_share)
        by_cell = np.concatenate([probability @ psi for _, probability in parts])
    gap = float(np.diff(np.sort(psi)).min()) if len(psi) > 1 else None
    return replace(fit, psi=psi, target_share=share, psi_given_cell=by_cell, eigenvalue_gap=gap)


def _by_moments(
    cells: CellStatistics, fit: SpectralFit, psi: np.ndarray, loadings: np.ndarray, condition: float
) -> SpectralFit:
    route = "three_mappers" if len(loadings) == 3 else "two_mappers"
    fit = replace(fit, route=route, loadings=loadings, condition_number=condition)
    return _with_shift(cells, fit, psi, psi * fit.source_share)


def _by_likelihood(cells: CellStatistics, route: str, reason: str | None) -> SpectralFit:
    (source, target), confusion = maximise_likelihood(cells)
    source_share = normalised(np.maximum(source, _FEWEST_ROWS))
    target_share = source_share
    if target.any():
        unseen = (source < _FEWEST_ROWS) & (target < _FEWEST_ROWS)
        target_share = normalised(np.where(unseen, source_share, target / target.sum()))
    fit = _unshifted(cells, "steady", [*range(len(cells.mappers))], source_share, confusion)
    return forecast(cells, replace(fit, route=route, reason=reason), target_share)


def _no_answer(cells: CellStatistics, reason: str) -> SpectralFit:
    share = np.full(len(cells.intents), np.nan)
    confusion = np.full((len(cells.mappers), len(share), len(cells.labels)), np.nan)
    return replace(_unshifted(cells, "paper", [], share, confusion), reason=reason)


def maximise_likelihood(cells: CellStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Dawid and Skene's fit to both tables: rows (table, intent) and the confusion matrices.

    A lone mapper without audited rows cannot be checked, and is taken at its word.
    """
    unchecked = len(cells.mappers) == 1 and (cells.audited == NOT_AUDITED).all()
    errors = _FAINT if unchecked else 1.0
    mode = refine(cells, None, Priors(_FAINT, _FAINT, wrong_labels=errors))
    rows = mode.mass[: 2 * len(cells.intents)].reshape(2, -1)
    return rows * [[cells.source_count.any()], [cells.target_count.any()]], mode.confusion + 1e-12


def intent_given_cell(
    cells: CellStatistics, confusion: np.ndarray, share: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of cells, each with its (cell, intent) probabilities under that mix of intents."""
    likelihood = Likelihood(confusion)
    for part in blocks(len(cells.audited), len(share)):
        joint = _relative(likelihood, cells, part) * np.maximum(share, 1e-100)
        yield part, joint / joint.sum(1, keepdims=True)


def normalised(rows: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1 along the last axis; even where there is nothing to scale."""
    total = rows.sum(-1, keepdims=True)
    return np.divide(rows, total, out=np.full(rows.shape, 1 / rows.shape[-1]), where=total > 0)


def _relative(likelihood: Likelihood, cells: CellStatistics, part: slice) -> np.ndarray:
    """(cell, intent): P(outputs, audit | intent), up to a factor for each cell."""
    logs, audited = likelihood.log(cells.outputs[part]), cells.audited[part]
    relative = np.exp(logs - logs.max(1, keepdims=True))
    known = np.flatnonzero(audited != NOT_AUDITED)
    relative[known] = 0
    relative[known, audited[known]] = 1
    return relative
