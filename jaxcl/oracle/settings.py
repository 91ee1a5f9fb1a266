"""Everything that decides an oracle experiment. The defaults follow the paper's appendix B.3."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.oracle.tracing import check_field, is_traced

SCENARIOS = ("stationary", "alternating", "swap", "gradual")
MODELS = ("linear", "mlp")
SAMPLERS = {
    "warm-start": "SGLD on the current task only, started from the previous iterate",
    "accumulated": "SGLD on the empirical Gibbs posterior of all tasks so far",
    "empirical": "the exact empirical Gibbs posterior",
    "expected": "the exact expected Gibbs posterior",
}
SGLD_SAMPLERS = ("warm-start", "accumulated")
EXACT_SAMPLERS = ("empirical", "expected")

# The continuous settings that learning depends on. They may be traced.
LANGEVIN_HYPER = ("step_size", "temperature", "cooling")
HYPER = (*LANGEVIN_HYPER, "inverse_temperature", "prior_variance", "noise", "drift")

# Settings that do nothing unless another has one of these values.
APPLIES_TO = {
    "hidden": ("model", ("mlp",)),
    "radius": ("model", ("linear",)),
    "drift": ("scenario", ("gradual",)),
    "noise": ("sampler", (*SGLD_SAMPLERS, "empirical")),
    "samples": ("sampler", (*SGLD_SAMPLERS, "empirical")),
    "batch_size": ("sampler", SGLD_SAMPLERS),
    "epochs": ("sampler", SGLD_SAMPLERS),
    "step_size": ("sampler", SGLD_SAMPLERS),
    "temperature": ("sampler", ("warm-start",)),
    "cooling": ("sampler", ("warm-start",)),
    "inverse_temperature": ("sampler", ("accumulated", "empirical", "expected")),
}

# Streams and chains are in float32, where sums of squares of anything larger overflow.
LARGEST_SCALE = 1e15


@dataclasses.dataclass(frozen=True)
class Langevin:
    """How SGLD is run on each task.

    Attributes:
      samples: The number of training examples in a task.
      batch_size: Examples in a step. It must divide `samples`.
      epochs: A task takes as many steps as so many passes over its sample.
      step_size: η, applied to the gradient of the mean, unhalved squared error.
      temperature: Where the warm-start sampler's temperature begins in each task.
      cooling: What that temperature is multiplied by after each epoch.
    """

    samples: int = 2048
    batch_size: int = 128
    epochs: int = 20
    step_size: float = 1e-3
    temperature: float = 3e-3
    cooling: float = 0.5

    def __post_init__(self) -> None:
        for name in ("samples", "batch_size", "epochs"):
            require_count(name, getattr(self, name))
        for name in LANGEVIN_HYPER:
            check_field(self, name, or_zero=name == "temperature")
        if not is_traced(self.cooling) and self.cooling > 1:
            raise InputError(f"cooling must be at most 1, not {self.cooling!r}.")
        if self.samples % self.batch_size:
            raise InputError(
                f"`batch_size` ({self.batch_size}) must divide `samples` ({self.samples}), "
                "or an epoch would leave examples out: change one of them."
            )

    @property
    def steps_per_epoch(self) -> int:
        return self.samples // self.batch_size


@dataclasses.dataclass(frozen=True)
class OracleSettings:
    """One experiment, apart from its seed. A field left at `None` takes the default given here.

    Attributes:
      scenario: `stationary`, `alternating`, `swap` or `gradual`: see `scenario`.
      model: `linear`, or `mlp` for one hidden layer of ReLUs.
      sampler: `warm-start`, `accumulated`, `empirical` or `expected`.
      tasks: How many tasks there are.
      features: The length of an input: 3,000 for `linear` and 10 for `mlp`.
      active: Non-zero true weights: a fifth of the features for `linear`, and all for `mlp`.
      hidden: The hidden units of an `mlp`.
      noise: The standard deviation of the label noise.
      drift: The standard deviation of each entry of a `gradual` step.
      inverse_temperature: λ of the Gibbs posteriors. The warm-start sampler does not use it.
      prior_variance: The prior gives each weight this variance divided by its layer's inputs.
      radius: Of the ball that gives the linear model's Lipschitz constant: the smallest that
        holds every true weight vector.
      langevin: The sample size, and the settings of the two SGLD samplers.
    """

    scenario: str
    model: str = "linear"
    sampler: str = "warm-start"
    tasks: int = 200
    features: int | None = None
    active: int | None = None
    hidden: int = 100
    noise: float = 0.3
    drift: float = 0.3
    inverse_temperature: float = 1e4
    prior_variance: float = 1 / 3
    radius: float | None = None
    langevin: Langevin = Langevin()

    def __post_init__(self) -> None:
        require_choice("scenario", self.scenario, SCENARIOS)
        require_choice("model", self.model, MODELS)
        require_choice("sampler", self.sampler, SAMPLERS)
        require_count("tasks", self.tasks)
        require_count("features", self.input_size)
        for name in ("noise", "drift", "inverse_temperature", "prior_variance", "radius"):
            if name != "radius" or self.radius is not None:
                check_field(self, name, or_zero=name in ("noise", "drift"))
                value = getattr(self, name)
                if (
                    not is_traced(value)
                    and value
                    and not 1 / LARGEST_SCALE <= value <= LARGEST_SCALE
                ):
                    raise InputError(
                        f"`{name}` is too extreme at {value:g}: keep it between "
                        f"{1 / LARGEST_SCALE:g} and {LARGEST_SCALE:g}."
                    )
        if self.model != "linear" and self.sampler in EXACT_SAMPLERS:
            raise InputError(
                f"the {self.sampler} Gibbs posterior has a closed form for the linear model only. "
                "For a network, use the sampler 'accumulated'."
            )

    @property
    def input_size(self) -> int:
        """`features`, or the model's default."""
        if self.features is not None:
            return self.features
        return 3000 if self.model == "linear" else 10

    @property
    def support_size(self) -> int:
        """`active`, or the model's default."""
        if self.active is not None:
            return self.active
        return max(1, self.input_size // 5) if self.model == "linear" else self.input_size


def applies(name: str, settings: OracleSettings) -> bool:
    """Whether the setting of this name has any effect on the experiment."""
    if name not in APPLIES_TO:
        return True
    other, values = APPLIES_TO[name]
    return getattr(settings, other) in values


def all_hyper(settings: OracleSettings) -> dict[str, Any]:
    return {
        name: getattr(settings.langevin if name in LANGEVIN_HYPER else settings, name)
        for name in HYPER
    }


def with_hyper(settings: OracleSettings, hyper: Mapping[str, Any]) -> OracleSettings:
    own = dict(hyper)
    of_langevin = {name: own.pop(name) for name in LANGEVIN_HYPER if name in own}
    langevin = dataclasses.replace(settings.langevin, **of_langevin)
    return dataclasses.replace(settings, langevin=langevin, **own)
