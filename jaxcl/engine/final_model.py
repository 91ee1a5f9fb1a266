"""The statements about the model that a run ends with: its risk, what it forgot and what it gained.

All are made on sealed examples, on the host in float64 and under a user's `jit` alike.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.paired import PAIRED, Interval, interval_of, paired_difference
from jaxcl.bounds.premises import RESERVE, Provenance
from jaxcl.bounds.settings import Settings
from jaxcl.bounds.statement import Statement
from jaxcl.bounds.traced import mean_and_variance, traced_certificate
from jaxcl.engine.evaluation import Scored
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.plan import FORGETTING, GAIN, final_settings, paired_delta, sealed_bound
from jaxcl.engine.task_scan import Scanned
from jaxcl.types import Numeric

MEANING = "forgetting is the final model's {} on a task less that of the model at the task's end"
OF_GAIN = "the gain is the {} model's {} less the final model's"


def final_ledger(
    experiment: Experiment,
    cumulative: Settings,
    scores: Sequence[Scored],
    seen: np.ndarray,
    failed: Mapping[int, str],
) -> Ledger:
    """A row for each task. `seen` marks the base examples that the learner was handed."""
    loss, outline = experiment.scoring.loss, experiment.outline
    ids, losses, clipped, unscored = zip(
        *([column[each.is_real] for column in each] for each in scores), strict=True
    )
    failed, pooled = {**experiment.final_failures, **failed}, np.concatenate(ids)
    if experiment.audited:
        is_known = (pooled >= 0) & (pooled < len(seen))
        is_fresh = is_known.all() and (experiment.seals_final_samples or not seen[pooled].any())
        if not is_fresh or len(np.unique(pooled)) < len(pooled):
            failed[1] = "the final model's examples were trained on, or repeat"
    caveat = (experiment.scoring.sealed == "reserve" and outline.reserve_caveat) or outline.caveat
    sizes = np.array(list(map(len, ids)))
    settings = final_settings(cumulative, sealed_bound(loss, experiment.spec), sizes)
    is_clipping = loss.name != "0-1" or any(map(np.any, clipped))
    return Ledger(
        sizes,
        [min(each.mean(), loss.range) for each in losses],
        clipped=list(map(np.sum, clipped)) if is_clipping else None,
        unscored=list(map(np.sum, unscored)),
        variance=list(map(np.var, losses)) if settings.bound == "variance_adaptive" else None,
        provenance=Provenance(
            RESERVE, True, loss.name, failed, caveat=caveat, pretrained_on=experiment.pretrained_on
        ),
        **vars(settings),
    )


def forgetting(
    cumulative: Settings, final: Certificate, scores: Sequence[Scored], own: Sequence[np.ndarray]
) -> Statement:
    """From the final model's `scores`, and each task's `own` model's on the same examples."""
    tasks, largest = len(scores), cumulative.loss_range
    then = [np.minimum(losses.astype(float), largest) for losses in own[: tasks - 1]]
    delta, where = paired_delta(cumulative, FORGETTING, tasks), MEANING.format(final.quantity)
    return _less("forgetting", where, scores[:-1], then, final, delta)


def gain(
    cumulative: Settings,
    final: Certificate,
    scores: Sequence[Scored],
    first: Sequence[Scored],
    start: str,
) -> Statement:
    """From the final model's `scores`, and the `first` model's, which is called the `start` one."""
    first = [
        a._replace(unscored=a.unscored | b.unscored) for a, b in zip(first, scores, strict=True)
    ]
    delta, where = (
        paired_delta(cumulative, GAIN, len(scores)),
        OF_GAIN.format(start, final.quantity),
    )
    losses = [each.losses for each in scores]
    return _less(f"gain over the {start} model", where, first, losses, final, delta)


def _less(
    quantity: str,
    where: str,
    scores: Sequence[Scored],
    others: Sequence[np.ndarray],
    final: Certificate,
    delta: float,
) -> Statement:
    """The mean, over the first tasks, of the risk in `scores` less that in `others`."""
    # An example with no label counts against each end.
    own = [np.where(each.unscored, np.nan, each.losses)[each.is_real] for each in scores]
    others = [losses[each.is_real] for each, losses in zip(scores, others, strict=True)]
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in own])
    pair, largest = map(np.concatenate, (own, others)), final.settings.loss_range
    return Statement(
        quantity=quantity,
        **paired_difference(*pair, weights=weights, delta=delta, loss_range=largest)._asdict(),
        first_task=1,
        last_task=len(scores),
        over="averaged over {span}" if len(scores) > 1 else "on {span}",
        where=where,
        bound=PAIRED,
        share=delta / final.delta,
        **{name: getattr(final, name) for name in ("unit", "delta", "premises", "caveats")},
    )


def unproved(quantity: str, why: str, tasks: int, delta: float) -> Statement:
    last = max(tasks, 1)
    return Statement(quantity=quantity, first_task=1, last_task=last, delta=delta, obstacle=why)


def traced_statements(
    experiment: Experiment,
    scores: Scored,
    first: Scored | None,
    scanned: Scanned,
    among: Numeric,
    ok: jax.Array,
) -> tuple[jax.Array, Interval | None, Interval | None]:
    """The final model's certificate, the forgetting, and any gain over the `first` model's scores.

    Each is vacuous unless all is `ok`.
    """
    loss, settings, is_real = experiment.scoring.loss, experiment.settings, scores.is_real
    (tasks, rows), seen, own = is_real.shape, scanned.seen, scanned.records.sealed_losses
    ok &= is_real.all() & (not experiment.final_failures)
    if experiment.audited:
        uses = jnp.zeros(len(seen), jnp.int32).at[scores.ids].add(1, wrap_negative_indices=False)
        ok &= (uses > 0).sum() == tasks * rows
        ok &= experiment.seals_final_samples or ~(seen & (uses > 0)).any()
    planned = final_settings(settings, sealed_bound(loss, experiment.spec), np.full(tasks, rows))
    risks, variances = mean_and_variance(scores.losses, is_real)
    columns = is_real.sum(1), risks, jnp.zeros_like(risks)
    final = traced_certificate(planned, *columns, variances=variances, among=among, ok=ok)

    def interval(statement: float, differences: jax.Array, unscored: jax.Array) -> Interval:
        values = jax.lax.stop_gradient(jnp.where(unscored, jnp.nan, differences)).reshape(1, -1)
        each_end = paired_delta(settings, statement, tasks) / 2 / among
        found = interval_of(values / loss.range, jnp.ones_like(values), each_end)
        lower, upper = jnp.where(ok, found.lower, -1), jnp.where(ok, found.upper, 1)
        return Interval(*(loss.range * end for end in (lower, found.estimate, upper)))

    forgot = gained = None
    if tasks > 1:
        forgot = interval(FORGETTING, (scores.losses - own)[:-1], scores.unscored[:-1])
    if first is not None:
        gained = interval(GAIN, first.losses - scores.losses, first.unscored | scores.unscored)
    return final.certificate, forgot, gained
