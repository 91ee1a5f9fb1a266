"""Notices when successive losses are plainly not independent."""

from collections.abc import Mapping

import numpy as np

from jaxcl.types import PADDING

# A warning needs a correlation that is both beyond chance and large enough to matter.
LEAST_STANDARD_ERRORS = 5.0
LEAST_CORRELATION = 0.1


def serial_moments(losses: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Each task's variance of the losses, and covariance of each with the next by id."""
    moments = []
    for row, positions in zip(losses, ids, strict=True):
        real = positions != PADDING
        ordered = row[real][np.argsort(positions[real])].astype(float)
        centred = ordered - ordered.mean()
        variance = centred @ centred / len(centred)
        # Centring alone gives the products a mean of −variance, which is added back.
        moments.append((variance, (centred[:-1] @ centred[1:] + variance) / len(centred)))
    return dict(zip(("loss_variance", "loss_autocovariance"), np.transpose(moments), strict=True))


def failed_by_dependence(metrics: Mapping[str, np.ndarray]) -> dict[int, str]:
    """Premise 1's failure, if the metrics have `serial_moments` that i.i.d. rows would not give."""
    if "loss_variance" not in metrics:
        return {}
    samples, variance = metrics["samples"], metrics["loss_variance"]
    products, squares = samples @ metrics["loss_autocovariance"], samples @ variance
    # Bernstein's form. Without its second term, two rare errors side by side would be enough.
    chance = LEAST_STANDARD_ERRORS * np.sqrt(samples @ variance**2)
    chance += LEAST_STANDARD_ERRORS**2 / 6 * _typical_loss(metrics) ** 2
    if not abs(products) > max(chance, LEAST_CORRELATION * squares):
        return {}
    return {
        1: f"successive rows' losses are dependent (correlation {products / squares:.2f}), so the "
        "rows are not i.i.d."
    }


def dependence_warnings(metrics: Mapping[str, np.ndarray]) -> list[str]:
    """`failed_by_dependence` as a warning, with the remedy."""
    return [
        f"{why} and the certificate may be wrong. `labelled` needs no independence."
        for why in failed_by_dependence(metrics).values()
    ]


def _typical_loss(metrics: Mapping[str, np.ndarray]) -> float:
    """The mean of the losses that vary, each weighted by its own size: 1 for the 0-1 loss."""
    if "empirical_risk" not in metrics:
        return 1.0
    risk, variance = metrics["empirical_risk"], metrics["loss_variance"]
    samples = metrics["samples"] * (variance > 0)
    return samples @ (variance + risk**2) / (samples @ risk or 1.0)
