"""What made a stored ledger that does not say."""

import dataclasses
import math

from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.premises import IID, SAMPLE, SEEDED_UPDATE, UPDATE, Provenance


def with_inferred_origin(ledger: Ledger, kind: str | None = None) -> Provenance:
    """The ledger's provenance, with the origin that its folder's `kind`, or its rows, show."""
    provenance, settings = ledger.provenance, ledger.settings
    # A run plans its number of tasks, and a daily folder cannot.
    if not (provenance.checked and provenance.sampling) or settings.planned_tasks is not None:
        return provenance
    if provenance.sampling == IID:
        origin = UPDATE
    elif kind is not None:
        origin = SAMPLE if kind == "sample" else SEEDED_UPDATE
    else:
        # The first task of `update` is a full loss. What is claimed of it is true of `sample` too.
        is_full = math.isclose(ledger.empirical_risk[0], settings.loss_range, rel_tol=1e-6)
        origin = SEEDED_UPDATE if is_full else SAMPLE
    return dataclasses.replace(provenance, origin=origin)
