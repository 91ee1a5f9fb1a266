"""Notices when successive losses are plainly not independent."""

from collections.abc import Mapping

import numpy as np

from jaxcl.types import PADDING

# A warning needs a correlation that is both beyond chance and large enough to matter.
LEAST_STANDARD_ERRORS = 4.0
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


def dependence_warnings(metrics: Mapping[str, np.ndarray]) -> list[str]:
    """A warning, if the metrics have `serial_moments` that i.i.d. rows would not give."""
    if "loss_variance" not in metrics:
        return []
    samples, variance = metrics["samples"], metrics["loss_variance"]
    products, squares = samples @ metrics["loss_autocovariance"], samples @ variance
    chance = LEAST_STANDARD_ERRORS * np.sqrt(samples @ variance**2)
    if abs(products) <= max(chance, LEAST_CORRELATION * squares):
        return []
    return [
        f"successive rows' losses are dependent (correlation {products / squares:.2f}), so the "
        "rows are not i.i.d. and the certificate may be wrong. --labelled needs no independence."
    ]
