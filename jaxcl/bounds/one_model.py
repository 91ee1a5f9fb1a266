"""One trained model, or the difference between two, from losses on held-out examples."""

from typing import overload

import numpy as np

from jaxcl.bounds.budget import CONFIGURATIONS, Budget
from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import Ledger, flat_numbers
from jaxcl.bounds.named_losses import unit_of
from jaxcl.bounds.paired import PAIRED, Difference, paired_difference
from jaxcl.bounds.premises import HELD_OUT, Provenance, assess
from jaxcl.errors import InputError, require_positive
from jaxcl.types import Numeric

UNSEEN = (
    "The examples are assumed to be an i.i.d. sample, of a size fixed in advance, that took no "
    "part in training or in choosing {}."
)


@overload
def certify_model(
    losses: Numeric,
    *,
    loss_range: float | None = ...,
    delta: float = ...,
    configurations: int = ...,
    two_sided: bool = ...,
) -> Certificate: ...
@overload
def certify_model(
    losses: Numeric,
    against: Numeric,
    *,
    loss_range: float | None = ...,
    delta: float = ...,
    configurations: int = ...,
) -> Difference: ...
def certify_model(
    losses: Numeric,
    against: Numeric | None = None,
    *,
    loss_range: float | None = None,
    delta: float = 0.05,
    configurations: int = 1,
    two_sided: bool = False,
) -> Certificate | Difference:
    """Bounds a trained model's true risk, from its loss on each held-out example.

    Errors get the exact bound, and any other loss the variance-adaptive one. It needs no JAX.

    Args:
        losses: one for each example, in a list, or an array or tensor of any framework. For the
            error, give `predictions != labels`. NaN counts against each end of the statement.
        against: a second model's losses, on the same examples in the same order. The result is
            then the first model's risk less the second's, with both ends.
        loss_range: K, for any loss but 0-1. Every loss must lie in [0, K].
        delta: the chance that the statement is wrong.
        configurations: how many models, or pairs, were tried on these examples. They share δ.
        two_sided: gives a lower bound on one model's risk too.

    >>> wrong = np.arange(710) < 89
    >>> round(certify_model(wrong).value, 4)
    0.1477
    >>> certify_model(wrong, against=np.arange(710) < 140).better
    'the first model'
    """
    loss, largest = ("0-1", 1.0) if loss_range is None else ("bounded loss", loss_range)
    require_positive("loss_range", largest)
    first = _checked("losses", losses, loss_range)
    if against is None:
        ledger = Ledger(
            provenance=Provenance(HELD_OUT, loss=loss, caveat=UNSEEN.format("the model")),
            bound="exact" if loss_range is None else "variance_adaptive",
            planned_samples=len(first),
            loss_range=largest,
            delta=delta,
            configurations=configurations,
            two_sided=two_sided,
        )
        ledger.add(losses=first)
        return certify(ledger)
    budget = Budget(delta).split(CONFIGURATIONS, configurations)
    second = _checked("against", against, loss_range)
    interval = paired_difference(first, second, delta=budget.delta, loss_range=largest)
    return Difference(
        first="the first model",
        second="the second model",
        risk="error" if loss_range is None else "risk",
        **interval._asdict(),
        first_task=1,
        last_task=1,
        over="",
        unit=unit_of(loss, largest),
        bound=PAIRED,
        delta=delta,
        share=1 / budget.ways,
        premises=tuple(assess(Provenance(), {}, {})),
        caveats=(UNSEEN.format("either model"),),
    )


def _checked(name: str, losses: Numeric, loss_range: float | None) -> np.ndarray:
    values = flat_numbers(name, losses)
    if len(values) < 2:
        raise InputError(f"{name} must have a loss for each example, and not their mean.")
    values = np.where(np.isfinite(values), values, np.nan)
    if loss_range is None and (odd := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise InputError(
            f"{name}[{odd.argmax()}] is {values[odd][0]:g}, and an error is 0 or 1. For another "
            "loss give `loss_range=K`, and clip it to [0, K]."
        )
    if loss_range is not None and (odd := (values < 0) | (values > loss_range)).any():
        raise InputError(
            f"{name}[{odd.argmax()}] is {values[odd][0]:g}, outside [0, {loss_range:g}]. Clip the "
            "loss, at a limit that was not chosen from these examples."
        )
    return values
