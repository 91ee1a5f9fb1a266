"""Refuses an experiment that cannot fit, before anything is drawn or compiled."""

from collections.abc import Callable, Iterator

from jaxcl.errors import InputError
from jaxcl.limits import require_fits
from jaxcl.oracle.models import TEST_INPUTS
from jaxcl.oracle.settings import EXACT_SAMPLERS, OracleSettings

LARGEST_INDEX = 2**31 - 1
MAX_STEPS = 10**8
"""In one task, whose compiled loop nothing can interrupt."""
SINGLE, DOUBLE = 4, 8
CURVES, RESULT_BYTES = 5, 1000

Need = tuple[int, str, tuple[str, ...]]
"""Bytes, what they hold, and the sizes that they grow with."""


def require_room(
    settings: OracleSettings, seeds: int = 1, spell: Callable[[str], str] = str
) -> None:
    """`spell` gives a size's name as the user writes it."""
    langevin = settings.langevin
    sizes = {"tasks": settings.tasks, "features": settings.input_size, "hidden": settings.hidden}
    sizes |= {name: getattr(langevin, name) for name in ("samples", "batch_size", "epochs")}
    for name, size in (sizes | {"seeds": seeds}).items():
        if size > LARGEST_INDEX:
            raise InputError(f"{spell(name)} is above the limit of {LARGEST_INDEX:,}. Lower it.")
    needed, what, names = max(_needs(settings, seeds))
    require_fits(needed, what, f"Lower {' or '.join(map(spell, names))}.")
    steps = langevin.epochs * langevin.steps_per_epoch
    if settings.sampler not in EXACT_SAMPLERS and steps > MAX_STEPS:
        raise InputError(
            f"a task would take {steps:,} steps, and the limit is {MAX_STEPS:,}. Lower "
            f"{spell('epochs')} or {spell('samples')}, or raise {spell('batch_size')}."
        )


def _needs(settings: OracleSettings, seeds: int) -> Iterator[Need]:
    """The large arrays of each stage, with the copies of them that are alive at once."""
    # Python's integers, since a product of NumPy's could wrap round.
    tasks, features, hidden = map(int, (settings.tasks, settings.input_size, settings.hidden))
    langevin, sampler = settings.langevin, settings.sampler
    samples, batch, epochs = map(int, (langevin.samples, langevin.batch_size, langevin.epochs))

    weights = tasks * (features + 1) * (SINGLE + 5 * DOUBLE)
    yield weights, "every task's true and learned weights", ("tasks", "features")
    yield seeds * (RESULT_BYTES + tasks * CURVES * DOUBLE), "the results", ("seeds", "tasks")
    if settings.model == "mlp":
        # Adam holds a gradient and two moments beside each layer.
        network = hidden * (8 * features + max(TEST_INPUTS, batch)) * SINGLE
        yield network, "the network and its activations", ("hidden", "features")
    if sampler == "warm-start":
        yield samples * (features + 1) * SINGLE, "a task's sample", ("samples", "features")
        yield 3 * epochs * samples * SINGLE, "each epoch's shuffle", ("epochs", "samples")
    elif sampler == "accumulated":
        yield batch * (features + 1) * SINGLE, "a minibatch", ("batch_size", "features")
        yield 2 * epochs * (samples // batch) * SINGLE, "the steps' keys", ("epochs", "samples")
    elif sampler == "empirical":
        yield samples * (features + 1) * DOUBLE, "a task's sample", ("samples", "features")
        yield 5 * features**2 * DOUBLE, "the posterior's covariance", ("features",)
