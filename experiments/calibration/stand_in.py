"""A faster stand-in for the shipped fit: the same posterior from fewer, cheaper draws.

A short Gibbs run replaces NUTS on the independent model, and one short chain replaces four long
ones on the model for dependent mappers. Rows are summed in NumPy, without
validation. Everything else is the package's own code.
"""

from itertools import islice

import numpy as np
import pandas as pd

from bayesope.data.cells import NOT_AUDITED, CellStatistics, RewardSums
from bayesope.posterior.independent.explanations import possible_intents
from bayesope.posterior.priors import Priors
from bayesope.posterior.independent.start import refine
from bayesope.posterior.sampling.draws import ShiftDraws
from bayesope.posterior.sampling.settings import SamplerSettings
from experiments.calibration.design import POLICIES
from experiments.shift.gibbs import gibbs_sweeps

SETTINGS = SamplerSettings(
    num_chains=1, num_warmup=60, num_samples=200, thinning=1, target_accept_prob=0.7, retries=0
)
_DRAWS, _BURN_IN = 200, 10


def reduce(tables: list[pd.DataFrame], intents: list[str]) -> tuple[CellStatistics, RewardSums]:
    """A simulated log, its target and perhaps a labelled table, as `reduce_tables` sums them."""
    log, names = tables[0], pd.Index(sorted(intents))

    def coded(column: pd.Series) -> np.ndarray:
        codes, labels = column.factorize()
        return np.append(names.get_indexer(labels), NOT_AUDITED)[codes]

    keys = np.concatenate(
        [
            np.column_stack(
                [
                    *(coded(table[name]) for name in table.filter(like="mapper_")),
                    coded(table["intent"])
                    if "intent" in table
                    else np.full(len(table), NOT_AUDITED),
                ]
            )
            for table in tables
        ]
    )
    digits = np.ravel_multi_index(tuple(keys.T + 1), (len(names) + 1,) * keys.shape[1])
    cell, distinct = pd.factorize(digits, sort=True)
    key = np.empty((len(distinct), keys.shape[1]), int)
    key[cell] = keys
    parts = [*np.split(cell, np.cumsum([len(table) for table in tables]))][:3]
    counts = [np.bincount(part, minlength=len(key)).astype(float) for part in parts]
    mappers = tuple(name.removeprefix("mapper_") for name in log.filter(like="mapper_"))
    cells = CellStatistics(tuple(names), mappers, tuple(names), key[:, :-1], key[:, -1], *counts)

    weights = [np.ones(len(log))]
    weights += [(log[f"policy_{name}"] / log["propensity"]).to_numpy() for name in POLICIES]
    terms = [(weight, weight * log["reward"].to_numpy()) for weight in weights]
    pairs = np.array(np.triu_indices(len(terms))).T

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(parts[0], values, len(key))

    totals = np.array([[total(term) for term in own] for own in terms])
    products = np.array([[[total(x * y) for y in terms[q]] for x in terms[p]] for p, q in pairs])
    unused = np.zeros((len(key), len(terms)))  # the largest rows only feed warnings
    return cells, RewardSums(
        POLICIES,
        (0.0, float(len(names))),
        "given",
        counts[0],
        np.moveaxis(totals, -1, 0),
        pairs,
        np.moveaxis(products, -1, 0),
        unused,
        unused,
        float(log["propensity"].min()),
    )


def gibbs(cells: CellStatistics, rng: np.random.Generator) -> ShiftDraws:
    """The independent model, for mappers that ran on every row."""
    priors = Priors()
    mode = refine(cells, None, priors)
    start = np.stack([mode.source_share, mode.target_share])
    sweeps = gibbs_sweeps(
        cells, priors.target_share, priors.confusion(cells), mode.confusion, rng, start
    )
    shares, confusion = map(
        np.stack, zip(*islice(sweeps, _BURN_IN, _BURN_IN + _DRAWS), strict=True)
    )
    probability = shares[:, :1] * possible_intents(cells)  # (draw, cell, intent)
    for mapper, given in enumerate(cells.outputs.T):
        probability *= confusion[:, mapper].swapaxes(1, 2)[:, given] + 1e-100
    probability /= probability.sum(-1, keepdims=True)
    return ShiftDraws(
        model="independent",
        source_share=shares[None, :, 0],
        target_share=shares[None, :, 1],
        intent_given_cell=lambda draws, cell, intent: probability[draws][:, cell, intent],
        mean_intent_given_cell=probability.mean(0, dtype=float),
        mean_confusion=confusion.mean(0),
        confusion=confusion[None],
    )
