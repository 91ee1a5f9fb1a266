"""How much each task counts in the certified mean."""

from jaxcl.bounds.definition import Evidence
from jaxcl.bounds.numerics import namespace
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError
from jaxcl.types import Numeric


def weigh_tasks(settings: Settings, samples: Numeric, given: Numeric | None) -> tuple[str, Numeric]:
    """The weighting's name, and a weight for each task. The arrays may be traced.

    `given` holds the weights that the tasks come with, if any.
    """
    by_default = "sample" if settings.function.evidence is Evidence.ROWS else "task"
    weighting = settings.weighting or (by_default if given is None else "weight")
    if weighting == "task":
        return weighting, namespace(samples).ones_like(samples)
    if weighting == "weight" and given is None:
        raise InputError("weighting by weight needs a weight column in the ledger.")
    return weighting, samples if weighting == "sample" else given
