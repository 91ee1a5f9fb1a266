"""The choices behind a certificate, which premise 5 wants fixed in advance."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from jaxcl.bounds.budget import CERTIFICATES, CONFIGURATIONS, ENDS, START, Budget
from jaxcl.bounds.definition import BOUNDS, Bound, Evidence
from jaxcl.bounds.mixture import GRID, Mixture, tuned_mixture
from jaxcl.bounds.numerics import namespace
from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.types import Numeric

WEIGHTINGS = ("sample", "task", "weight")
BOUND_PARAMETERS = ("lam", "delta2", "variance_proxy")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a ledger becomes a certificate."""

    bound: str = "anytime"
    """One of anytime, eq1, eq2, eq3, hoeffding, subgaussian and single_kl."""
    delta: float = 0.05
    """The probability that the certificate is wrong."""
    loss_range: float = 1.0
    """K, where losses lie in [0, K]."""
    weighting: str | None = None
    """Tasks count by their size (sample), equally (task), or by the ledger's column (weight).

    By default: by `weight` if the ledger has one, else by `sample` for `anytime` and by `task`
    for the other bounds, which allow nothing else.
    """
    configurations: int = 1
    """How many configurations were tried on these bound samples. They share δ."""
    lam: float | None = None
    """The paper's λ, fixed in advance, for the bounds that have one."""
    delta2: float | None = None
    """The second δ of the paper's equation 2."""
    variance_proxy: float | None = None
    """The s² of an unbounded loss, for the subgaussian bound."""
    planned_tasks: int | None = None
    """The T fixed in advance. It sets the default λ, and bounds for one T hold only there."""
    planned_samples: int | None = None
    """With `planned_risk`, tunes the anytime bound to this many examples in all."""
    planned_risk: float | None = None
    """The empirical risk that you expect, to which the anytime bound is tuned."""
    planned_kl: float = 0.0
    """The total KL that you expect, for the same."""
    two_sided: bool = False
    """Gives a lower bound too. The two ends share δ, so the upper one rises a little."""

    def __post_init__(self) -> None:
        require_choice("bound", self.bound, BOUNDS)
        Budget(self.delta)  # It checks δ.
        require_positive("loss_range", self.loss_range)
        require_count("configurations", self.configurations)
        if self.two_sided not in (True, False):
            raise InputError(f"two_sided must be True or False, not {self.two_sided!r}.")
        object.__setattr__(self, "two_sided", bool(self.two_sided))
        if self.weighting is not None:
            require_choice("weighting", self.weighting, WEIGHTINGS)
        self._check_parameters()
        self._check_plan()

    def _check_parameters(self) -> None:
        for name in BOUND_PARAMETERS:
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name))
                if not self.function.takes(name):
                    takers = ", ".join(b.name for b in BOUNDS.values() if b.takes(name))
                    raise InputError(f"{self.bound} has no {name}: drop it, or use {takers}.")
        if self.delta2 is not None and self.delta2 > 1:
            raise InputError(f"delta2 must be above 0 and at most 1, not {self.delta2!r}.")
        if self.function.takes("variance_proxy") and self.variance_proxy is None:
            raise InputError(f"{self.bound} needs variance_proxy, the loss's sub-Gaussian s².")
        if not self.function.takes("loss_range") and self.loss_range != 1:
            raise InputError(f"{self.bound} is for unbounded losses: drop loss_range.")

    def _check_plan(self) -> None:
        for name in ("planned_tasks", "planned_samples"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_positive("planned_kl", self.planned_kl, or_zero=True)
        if (self.planned_samples is None) != (self.planned_risk is None):
            raise InputError("planned_samples and planned_risk go together: give both or neither.")
        if self.planned_risk is not None:
            require_positive("planned_risk", self.planned_risk, or_zero=True)
            if self.planned_risk > self.loss_range:
                raise InputError(
                    f"planned_risk is {self.planned_risk:g}, above the loss range of "
                    f"{self.loss_range:g}. Write 5% as 0.05."
                )

    @property
    def function(self) -> Bound:
        return BOUNDS[self.bound]

    @property
    def largest_loss(self) -> float:
        return self.loss_range if self.function.takes("loss_range") else float("inf")

    def budget(self, start: float = 1.0) -> Budget:
        """δ for one end of one configuration, in a window whose start gets the fraction `start`."""
        budget = Budget(self.delta).split(CONFIGURATIONS, self.configurations).take(START, start)
        budget = budget.split(ENDS, 2) if self.two_sided else budget
        budget.require_enough()
        return budget

    def asserting(self, certificates: int) -> "Settings":
        """For one of several certificates that hold together.

        A ledger stores every equal share as `configurations`, so that no reader can miss one.
        """
        budget = self.replace(two_sided=False).budget().split(CERTIFICATES, certificates)
        return self.replace(configurations=budget.ways)

    def mixture(self, delta: float) -> Mixture:
        if self.planned_samples is None or self.planned_risk is None:
            return GRID
        risk = self.planned_risk / self.loss_range
        return tuned_mixture(self.planned_samples, risk, self.planned_kl, delta=delta)

    def parameters(self, delta: float) -> dict[str, Any]:
        """The keyword arguments of the bound, when `delta` is its share of δ."""
        given = {name: getattr(self, name) for name in ("loss_range", *BOUND_PARAMETERS)}
        if self.function.evidence is Evidence.ROWS:
            given["mixture"] = self.mixture(delta)
        return {"delta": delta} | {k: v for k, v in given.items() if self.function.takes(k)}

    def replace(self, **changes: Any) -> "Settings":
        """A copy with `changes`. A new bound does not inherit the old one's parameters."""
        for name in changes:
            require_choice("setting", name, SETTING_NAMES)
        if changes.get("bound", self.bound) != self.bound:
            changes = dict.fromkeys(BOUND_PARAMETERS) | changes
        return dataclasses.replace(self, **changes)


SETTING_NAMES = tuple(field.name for field in dataclasses.fields(Settings))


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
