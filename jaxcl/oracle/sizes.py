"""Refuses an experiment that cannot fit, before anything is drawn or compiled."""

from collections.abc import Iterator

from jaxcl.errors import InputError, require_count
from jaxcl.limits import require_fits
from jaxcl.oracle.models import TEST_INPUTS
from jaxcl.oracle.settings import SGLD_SAMPLERS, OracleSettings

LARGEST_INDEX = 2**31 - 1
MAX_STEPS = 10**8
"""In one task, whose compiled loop nothing can interrupt."""
SINGLE, DOUBLE = 4, 8
CURVES, RESULT_BYTES = 5, 1000


def require_room(settings: OracleSettings, seeds: int = 1) -> None:
    langevin = settings.langevin
    sizes = {"tasks": settings.tasks, "features": settings.input_size, "hidden": settings.hidden}
    sizes |= {"samples": langevin.samples, "batch_size": langevin.batch_size, "seeds": seeds}
    for name, size in (sizes | {"epochs": langevin.epochs}).items():
        require_count(name, size, maximum=LARGEST_INDEX)
    # Python's integers, since a product of NumPy's could wrap round.
    needed, what, names = max(_needs(settings, *map(int, sizes.values())))
    require_fits(needed, what, f"Lower {' or '.join(f'`{name}`' for name in names.split())}.")
    steps = int(langevin.epochs) * int(langevin.steps_per_epoch)
    if settings.sampler in SGLD_SAMPLERS and steps > MAX_STEPS:
        raise InputError(
            f"a task would take {steps:,} steps, and the limit is {MAX_STEPS:,}. Lower `epochs` or "
            "`samples`, or raise `batch_size`."
        )


def _needs(settings: OracleSettings, *sizes: int) -> Iterator[tuple[int, str, str]]:
    """The bytes of each stage's large arrays and their copies, and the sizes they grow with."""
    (tasks, features, hidden, samples, batch, seeds), sampler = sizes, settings.sampler
    row = features + 1
    yield tasks * row * (SINGLE + 5 * DOUBLE), "the true and learned weights", "tasks features"
    yield seeds * (RESULT_BYTES + tasks * CURVES * DOUBLE), "the results", "seeds tasks"
    if settings.model == "mlp":
        # Adam holds a gradient and two moments beside each layer.
        network = hidden * (8 * features + max(TEST_INPUTS, batch)) * SINGLE
        yield network, "the network and its activations", "hidden features"
    if sampler != "expected":
        width = DOUBLE if sampler == "empirical" else SINGLE
        yield samples * row * width, "a task's sample", "samples features"
    if sampler == "empirical":
        yield 5 * features**2 * DOUBLE, "the posterior's covariance", "features"
    if sampler == "accumulated":
        rows = min(tasks * samples, features) if settings.model == "linear" else tasks * samples
        yield 2 * rows * row * SINGLE, "what the sampler keeps", "features samples tasks"
