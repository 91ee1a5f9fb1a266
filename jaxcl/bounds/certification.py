"""From a ledger to a certificate: the window, the weights, and the division of δ."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.budget import STAGES
from jaxcl.bounds.certificate import Certificate, Terms
from jaxcl.bounds.definition import Evidence
from jaxcl.bounds.ledger import Ledger, check_values
from jaxcl.bounds.numerics import margin
from jaxcl.bounds.paper import best_lam
from jaxcl.bounds.premises import BLOCKS, ONLINE, RESERVE, assess
from jaxcl.bounds.sealed import of_sealed_rows
from jaxcl.bounds.settings import SETTING_NAMES, Settings, weigh_tasks
from jaxcl.bounds.weighted import weighted_anytime
from jaxcl.bounds.windows import require_known_order, window
from jaxcl.errors import InputError

CURVE_BLOCK = 4096
"""A curve is computed this many points at a time, which bounds its memory."""


def certify(
    ledger: Ledger,
    *,
    last: int | None = None,
    start: int | None = None,
    stop: int | None = None,
    start_fixed: bool = False,
    all_scored: bool = False,
    **settings: Any,
) -> Certificate:
    """Bounds the mean true risk over a ledger's tasks.

    A window that starts at task s gets the share 1/(s(s + 1)) of δ, so that it may move or be
    chosen afterwards. `two_sided=True` gives a lower bound too, and needs the ledger's `unscored`
    counts or `all_scored`.

    Args:
        ledger: for a file, see `read_ledger`.
        last: certifies only so many of the latest tasks.
        start: certifies only from this row on, counting from 1.
        stop: certifies only up to and including this row.
        start_fixed: declares that the start was fixed in advance, so that it costs no δ.
        all_scored: declares, for a lower bound, that no missing label or failed prediction stands
            in the ledger as a full loss.
        settings: those of `Settings`, which replace the ledger's own.

    >>> ledger = Ledger(samples=36, empirical_risk=[0.05] * 365)
    >>> round(certify(ledger).value, 4), round(certify(ledger, last=30).value, 4)
    (0.0568, 0.1001)
    >>> both = certify(ledger, two_sided=True, all_scored=True)
    >>> round(both.lower, 4), round(both.value, 4)
    (0.0434, 0.0572)
    """
    chosen = _choose_settings(ledger, settings)
    rows, share = window(ledger, last, start, stop, start_fixed)
    tasks = rows.stop - rows.start
    stops = np.array([tasks])
    figures = _figures(ledger, ledger.empirical_risk[rows], chosen, rows, share, stops)
    risk, estimated, without_kl, uncapped, kl = (float(figure[0]) for figure in figures)
    if not math.isfinite(uncapped):
        raise InputError(f"{chosen.bound} overflows with these settings: use a moderate lam.")

    horizon = chosen.function.horizon
    lam_is_fixed = chosen.lam is not None or chosen.planned_tasks is not None
    all_times = horizon == "all" or (horizon == "lam" and lam_is_fixed)
    # Each number of tasks has another final model.
    all_times = all_times and ledger.provenance.protocol != RESERVE
    all_times = all_times and not (chosen.is_sealed and chosen.off_plan == 0)
    failed = dict(ledger.provenance.failed_premises)
    # The union over starts also pays for the end of a window of given length.
    paid_for = last == tasks or (share < 1 and stop is not None)
    is_off_plan = chosen.is_sealed and not _are_on_plan(ledger, chosen, rows, stops)[0]
    if is_off_plan and chosen.off_plan == 0:
        failed.setdefault(
            5,
            f"{chosen.bound} holds only for all the {chosen.planned_samples:,} examples planned, "
            "with equal weights; anytime holds for any",
        )
    elif not (all_times or paid_for or chosen.planned_tasks in (None, rows.stop)):
        failed.setdefault(
            5,
            f"{chosen.bound} holds only at the {chosen.planned_tasks} tasks planned, not at "
            f"{rows.stop}; anytime holds at any number",
        )
    notes = {5: _note_on_choices(ledger, chosen, all_times)}
    if chosen.is_sealed and not is_off_plan:
        notes[3] = "No example of the ledger influenced any of its predictors."
    if chosen.variance_proxy is not None:
        notes[1] = f"The loss is sub-Gaussian, with variance proxy {chosen.variance_proxy:g}."
    if ledger.predictor == "gibbs" and ledger.column("draws") is None:
        notes[4] = "With no draws column, each risk is taken as the posterior's exact mean loss."

    lower = None
    if chosen.two_sided:
        least = _least_risks(ledger, rows, chosen.largest_loss, all_scored)
        lower = _lower_bound(ledger, least, chosen, rows, share)
        if all_scored:
            notes[4] = f"{notes.get(4, '')} Every loss is assumed to have been scored.".strip()

    kept = chosen.off_plan if chosen.is_sealed else 0
    labels, spent = ledger.task, (kept or 1) if is_off_plan else 1 - kept
    return Certificate(
        value=min(uncapped, chosen.largest_loss),
        uncapped=uncapped,
        terms=Terms(risk, estimated - risk, without_kl - estimated, uncapped - without_kl),
        kl=kl,
        samples=int(ledger.samples[rows].astype(np.uint64).sum()),
        tasks=tasks,
        first_task=labels[rows.start],
        last_task=labels[rows.stop - 1],
        predictor=ledger.predictor,
        protocol=ledger.provenance.protocol,
        loss=ledger.provenance.loss,
        sampling=ledger.provenance.sampling,
        weighting=_weighted(ledger, chosen, rows)[0],
        holds_at_all_times=all_times,
        premises=tuple(assess(ledger.provenance, failed, notes)),
        settings=chosen,
        clipped_at=ledger.settings.loss_range if ledger.is_clipped else None,
        clipped_share=_clipped_share(ledger, rows),
        origin=ledger.provenance.origin if ledger.provenance.checked else None,
        pending=ledger.provenance.pending,
        lower=lower,
        share=share * chosen.share * spent / chosen.configurations,
        bound=chosen.function.name if is_off_plan else chosen.bound,
        scope=ledger.provenance.scope,
        caveat=ledger.provenance.caveat,
        pretrained_on=ledger.provenance.pretrained_on,
    )


def bound_curve(
    ledger: Ledger, *, after: Sequence[int] | None = None, **settings: Any
) -> np.ndarray:
    """The uncapped bound after each task, or `after` so many. It does not look at the premises.

    For a bound that holds at one T, each point stands alone. Never take a minimum over the
    curve: each point bounds a different mean.

    Args:
        ledger: the tasks.
        after: numbers of tasks, counting from 1. By default, every one.
        settings: those of `Settings`, in place of the ledger's.
    """
    chosen = _choose_settings(ledger, settings)
    points = np.arange(1, len(ledger) + 1) if after is None else np.asarray(after)
    if points.dtype.kind not in "iu" or not ((points >= 1) & (points <= len(ledger))).all():
        raise InputError(f"after must list numbers of tasks from 1 to {len(ledger)}.")
    if (points < len(ledger)).any():
        require_known_order(ledger)
    blocks = np.array_split(points, -(-len(points) // CURVE_BLOCK))
    given = ledger, ledger.empirical_risk, chosen, slice(0, len(ledger)), 1.0
    return np.concatenate([_figures(*given, stops, with_terms=False).bound for stops in blocks])


def _choose_settings(ledger: Ledger, changes: dict[str, Any]) -> Settings:
    if not isinstance(ledger, Ledger):
        raise InputError(
            "certify takes a Ledger: for a file use read_ledger, for a run its .ledger."
        )
    if len(ledger) == 0:
        raise InputError("the ledger has no tasks: add one before certifying it.")
    stored, chosen = ledger.settings, ledger.settings.replace(**changes)
    if chosen.configurations < stored.configurations:
        raise InputError(
            f"the ledger records {stored.configurations} configurations tried, so it cannot be "
            f"certified for {chosen.configurations}."
        )
    if math.isfinite(chosen.largest_loss) and chosen.largest_loss < stored.largest_loss:
        raise InputError(
            f"the ledger's losses can reach {stored.largest_loss:g}, so it cannot be certified "
            f"with a loss range of {chosen.loss_range:g}."
        )
    if (protocol := ledger.provenance.protocol) in (ONLINE, BLOCKS) and chosen.bound == "single_kl":
        raise InputError(f"single_kl is for one predictor, and {protocol} has many: use anytime.")
    if chosen.is_sealed and (ledger.kl.any() or ledger.predictor != "fixed"):
        raise InputError(f"{chosen.bound} is for fixed predictors, with no KL: use anytime.")
    if chosen.bound == "exact" and ledger.provenance.loss not in (None, "0-1"):
        raise InputError("exact is for the 0-1 loss. For any other, use variance_adaptive.")
    if ledger.provenance.checked:
        if replanned := [n for n in _changed(ledger, chosen) if "plan" in n]:
            raise InputError(f"the run is over, so {replanned[0]} can no longer be planned.")
        if chosen.is_sealed and chosen.bound != stored.bound:
            raise InputError(
                f"{chosen.bound} needs sealed examples and a plan, and this ledger was made for "
                f"{stored.bound}. A run takes the tightest bound that is valid."
            )
        if chosen.variance_proxy is not None:
            raise InputError("the run's loss is bounded: use hoeffding in place of subgaussian.")
    check_values({"empirical_risk": ledger.empirical_risk}, chosen.largest_loss)
    return chosen


def _least_risks(ledger: Ledger, rows: slice, largest: float, all_scored: bool) -> np.ndarray:
    """The empirical risks, with each unscored loss at 0."""
    counts = ledger.column("unscored")
    counts = (np.full(len(ledger), np.nan) if counts is None else counts)[rows]
    if np.isnan(counts).any() and not all_scored:
        raise InputError(
            "a missing label or a failed prediction counts as a full loss, which would raise a "
            "lower bound, and this ledger does not say how many it has. Give it the column "
            "jaxcl_unscored, or if it has none, declare so with `all_scored=True`."
        )
    # A task that is wholly a full loss, as a table's first is, was most likely never scored.
    is_full = np.isclose(ledger.empirical_risk[rows], largest, atol=0)
    counts = np.where(np.isnan(counts), is_full * ledger.samples[rows], counts)
    if counts.any() and math.isinf(largest):
        raise InputError("an unscored loss needs a loss range: use a bound for bounded losses.")
    excess = np.where(counts > 0, largest, 0) * counts / ledger.samples[rows]
    return np.maximum(ledger.empirical_risk[rows] - excess, 0)


def _lower_bound(
    ledger: Ledger, risks: np.ndarray, settings: Settings, rows: slice, share: float
) -> float:
    """K less the upper bound on the loss K − ℓ."""
    # The bound for an unbounded loss adds its slack to the risk, so any constant mirrors it.
    top = settings.largest_loss if math.isfinite(settings.largest_loss) else float(risks.max())
    if settings.planned_risk is not None:
        settings = settings.replace(planned_risk=settings.loss_range - settings.planned_risk)
    stop = np.array([len(risks)])
    # Taking unscored losses as 0 changes their variance.
    is_changed = bool((risks != ledger.empirical_risk[rows]).any())
    upper = _figures(ledger, top - risks, settings, rows, share, stop, False, is_changed).bound
    return max(float(top - upper[0] - margin(upper) * top), 0.0)


def _clipped_share(ledger: Ledger, rows: slice) -> float | None:
    counts = ledger.column("clipped")
    if counts is None or np.isnan(counts[rows]).any():
        return None
    return float(counts[rows].sum() / ledger.samples[rows].sum())


def _changed(ledger: Ledger, chosen: Settings) -> list[str]:
    return [n for n in SETTING_NAMES if getattr(chosen, n) != getattr(ledger.settings, n)]


def _note_on_choices(ledger: Ledger, chosen: Settings, all_times: bool) -> str:
    notes = [] if all_times else ["The number of tasks must have been fixed in advance too."]
    weights = ledger.column("weight")
    is_uneven = np.ptp(ledger.samples) > 0 or (weights is not None and np.ptp(weights) > 0)
    if ledger.provenance.order_doubt and is_uneven:
        notes.append(
            "The tasks' order is in doubt, and the first row can set the bound's rate: its size "
            "and weight must have been fixed in advance."
        )
    changed = _changed(ledger, chosen)
    if ledger.provenance.checked and set(changed) - {"configurations"}:
        notes.append(
            f"The run recorded other settings ({', '.join(changed)}): these hold only if they "
            "were not picked for their result."
        )
    return " ".join(notes)


def task_weights(ledger: Ledger) -> np.ndarray:
    """How much each task counts in the mean that the ledger certifies."""
    return _weighted(ledger, ledger.settings, slice(None))[1]


def _weighted(ledger: Ledger, settings: Settings, rows: slice) -> tuple[str, np.ndarray]:
    weighting, weights = weigh_tasks(settings, ledger.samples, ledger.column("weight"))
    if settings.function.evidence is Evidence.TOTALS and np.ptp(weights[rows]) > 0:
        raise InputError(
            f"{settings.bound} weights tasks equally, not by {weighting}: use the anytime bound, "
            "or give certify the weighting task."
        )
    return weighting, weights[rows]


class _Figures(NamedTuple):
    empirical_risk: np.ndarray
    with_monte_carlo: np.ndarray
    without_kl: np.ndarray
    bound: np.ndarray
    kl: np.ndarray


def _figures(
    ledger: Ledger,
    risks: np.ndarray,
    settings: Settings,
    rows: slice,
    share: float,
    stops: np.ndarray,
    with_terms: bool = True,
    worst_variance: bool = False,
) -> _Figures:
    """The bound and its stages on the first `stops[i]` of the window's tasks, with these risks."""
    weights = _weighted(ledger, settings, rows)[1]
    log_ratio, draws = ledger.column("log_ratio"), ledger.column("draws")
    divergence = (ledger.kl if log_ratio is None else log_ratio)[rows]

    def totals(values: np.ndarray) -> np.ndarray:
        return np.cumsum(values)[stops - 1]

    # A running sum of n terms is off by less than n rounding errors, which are added back.
    rounding = (stops + 1) * np.finfo(float).eps
    largest = settings.largest_loss
    risk = np.minimum(totals(weights * risks) / totals(weights), largest)
    kl = totals(divergence)
    upper_risk = np.minimum(risk * (1 + rounding), largest)
    upper_kl = kl + rounding * totals(abs(divergence))
    no_kl = np.zeros(len(stops))

    delta = settings.budget(share).split(STAGES, 1 if draws is None else 2).delta
    estimated = risk
    if draws is not None:
        if math.isinf(largest):
            raise InputError(f"draws need a bounded loss: {settings.bound} takes exact risks only.")
        # The mixture is planned for examples, not for draws.
        untuned = settings.replace(planned_samples=None, planned_risk=None).mixture(delta)
        allowance = weighted_anytime(draws[rows], weights, stops, untuned, delta)
        estimated = upper_risk = largest * allowance(upper_risk / largest, no_kl)

    sizes = ledger.samples[rows]
    left = delta * (settings.off_plan or 1) if settings.is_sealed else delta
    bound = _bound(settings, sizes, weights, stops, left)
    value = bound(upper_risk, upper_kl)
    for at in np.flatnonzero(_are_on_plan(ledger, settings, rows, stops)):
        known = None if worst_variance else ledger.column("variance")
        variances = np.full(len(sizes), np.nan) if known is None else known[rows]
        raised = np.minimum(risks * (1 + rounding[at]), largest)
        columns = (column[: stops[at]] for column in (sizes, raised, variances))
        own = delta * (1 - settings.off_plan)
        value[at] = of_sealed_rows(settings.bound, columns, own, largest)
    without_kl = np.minimum(bound(upper_risk, no_kl), value) if with_terms and kl.any() else value
    return _Figures(risk, estimated, without_kl, value, kl)


def _are_on_plan(ledger: Ledger, settings: Settings, rows: slice, stops: np.ndarray) -> np.ndarray:
    """At which stops a sealed bound holds: after all its examples, where they count equally."""
    if not settings.is_sealed or rows.start > 0:
        return np.zeros(len(stops), bool)
    sizes = ledger.samples[rows]
    each = _weighted(ledger, settings, rows)[1] / sizes
    are_equal = np.logical_and.accumulate(abs(each / each[0] - 1) < 1e-15)
    return (are_equal & (sizes.cumsum() == settings.planned_samples))[stops - 1]


def _bound(
    settings: Settings, sizes: np.ndarray, weights: np.ndarray, stops: np.ndarray, delta: float
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The chosen bound as a function of mean risk and total KL, at each stop."""
    function, parameters = settings.function, settings.parameters(delta)
    if function.evidence is Evidence.ROWS:
        unit_bound = weighted_anytime(sizes, weights, stops, parameters["mixture"], delta)
        return lambda risk, kl: settings.loss_range * unit_bound(risk / settings.loss_range, kl)
    if function.horizon == "lam" and settings.lam is None:
        # Later sizes may follow the data, so λ is set by the first one.
        tasks = stops if settings.planned_tasks is None else settings.planned_tasks
        parameters["lam"] = best_lam(function, sizes[0], tasks, parameters)
    samples = np.minimum.accumulate(sizes)[stops - 1] * stops
    return lambda risk, kl: function(risk, kl, samples, stops, **parameters)
