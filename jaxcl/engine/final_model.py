"""The two statements about the model that a run ends with: its risk, and what it forgot.

Both are made on sealed examples, on the host in float64 and under a user's `jit` alike.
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
from jaxcl.engine.plan import final_settings, forgetting_delta, sealed_bound
from jaxcl.engine.task_scan import Scanned
from jaxcl.types import Numeric

FORGETTING = "forgetting"
MEANING = "forgetting is the final model's {} on a task less that of the model at the task's end"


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
    earlier = list(zip(scores[:-1], own, strict=False))
    # An example with no label counts against each end.
    last = [np.where(each.unscored, np.nan, each.losses)[each.is_real] for each, _ in earlier]
    then = [np.minimum(losses.astype(float), largest)[each.is_real] for each, losses in earlier]
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in last])
    delta = forgetting_delta(cumulative, tasks)
    interval = paired_difference(
        np.concatenate(last), np.concatenate(then), weights=weights, delta=delta, loss_range=largest
    )
    return Statement(
        quantity=FORGETTING,
        **interval._asdict(),
        first_task=1,
        last_task=tasks - 1,
        over="averaged over {span}" if tasks > 2 else "on {span}",
        where=MEANING.format(final.quantity),
        bound=PAIRED,
        share=delta / cumulative.delta,
        **{name: getattr(final, name) for name in ("unit", "delta", "premises", "caveats")},
    )


def no_forgetting(why: str, tasks: int, delta: float) -> Statement:
    last = max(tasks - 1, 1)
    return Statement(quantity=FORGETTING, first_task=1, last_task=last, delta=delta, obstacle=why)


def traced_statements(
    experiment: Experiment, scores: Scored, scanned: Scanned, among: Numeric, ok: jax.Array
) -> tuple[jax.Array, Interval | None]:
    """The final model's certificate and the forgetting. Each is vacuous unless all is `ok`."""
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
    if tasks == 1:
        return final.certificate, None
    values = jnp.where(scores.unscored, jnp.nan, scores.losses - own)[:-1].reshape(1, -1)
    each_end = forgetting_delta(settings, tasks) / 2 / among
    found = interval_of(jax.lax.stop_gradient(values) / loss.range, jnp.ones_like(values), each_end)
    lower, upper = jnp.where(ok, found.lower, -1), jnp.where(ok, found.upper, 1)
    return final.certificate, Interval(
        *(loss.range * end for end in (lower, found.estimate, upper))
    )
