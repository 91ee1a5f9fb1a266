"""The choices behind a certificate, which premise 5 wants fixed in advance."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from jaxcl.bounds.budget import CERTIFICATES, CONFIGURATIONS, ENDS, SHARE, START, Budget
from jaxcl.bounds.definition import BOUNDS, SEALED_BOUNDS, Bound, Evidence
from jaxcl.bounds.mixture import GRID, Mixture, anytime, tuned_mixture
from jaxcl.bounds.numerics import namespace
from jaxcl.bounds.sealed import exact
from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.types import Numeric

WEIGHTINGS = ("sample", "task", "weight")
BOUND_PARAMETERS = ("lam", "delta2", "variance_proxy")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a ledger becomes a certificate."""

    bound: str = "anytime"
    """anytime, exact, variance_adaptive, eq1, eq2, eq3, hoeffding, subgaussian or single_kl.

    A run takes the tightest that is valid. `exact`, for the 0-1 loss, and `variance_adaptive` need
    `planned_samples`, and declare that no example of the ledger influenced any of its predictors.
    """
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
    share: float = 1.0
    """The fraction of δ for this certificate, where others hold together with it."""
    off_plan: float = 0.0
    """For a bound on sealed examples: the fraction of its δ that is kept for any other size.

    There, and in a window, `anytime` takes its place.
    """
    lam: float | None = None
    """The paper's λ, fixed in advance, for the bounds that have one."""
    delta2: float | None = None
    """The second δ of the paper's equation 2."""
    variance_proxy: float | None = None
    """The s² of an unbounded loss, for the subgaussian bound."""
    planned_tasks: int | None = None
    """The T fixed in advance. It sets the default λ, and bounds for one T hold only there."""
    planned_samples: int | None = None
    """The number of examples in all, fixed in advance. The anytime bound is tuned to it."""
    planned_risk: float | None = None
    """The empirical risk that you expect, to which the anytime bound is tuned."""
    planned_kl: float = 0.0
    """The total KL that you expect, for the same."""
    two_sided: bool = False
    """Gives a lower bound too. The two ends share δ, so the upper one rises a little."""

    def __post_init__(self) -> None:
        require_choice("bound", self.bound, BOUNDS | SEALED_BOUNDS)
        Budget(self.delta)  # It checks δ.
        require_positive("loss_range", self.loss_range)
        require_count("configurations", self.configurations)
        require_positive("share", self.share)
        require_positive("off_plan", self.off_plan, or_zero=True)
        if self.share > 1 or self.off_plan >= 1:
            raise InputError("`share` and `off_plan` are fractions of δ. Write 10% as 0.1.")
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
        if self.planned_samples is None and (self.is_sealed or self.planned_risk is not None):
            needs = f"the bound {self.bound}" if self.is_sealed else "planned_risk"
            raise InputError(f"{needs} needs `planned_samples`, the examples planned in all.")
        if self.bound == exact.name and self.loss_range != 1:
            raise InputError("exact is for the 0-1 loss. For any other, use variance_adaptive.")
        if self.planned_risk is not None:
            require_positive("planned_risk", self.planned_risk, or_zero=True)
            if self.planned_risk > self.loss_range:
                raise InputError(
                    f"planned_risk is {self.planned_risk:g}, above the loss range of "
                    f"{self.loss_range:g}. Write 5% as 0.05."
                )

    @property
    def is_sealed(self) -> bool:
        """Whether the bound is one for sealed examples."""
        return self.bound in SEALED_BOUNDS

    @property
    def function(self) -> Bound:
        """The bound or, for a sealed one, the one that takes its place off the plan."""
        return anytime if self.is_sealed else BOUNDS[self.bound]

    @property
    def largest_loss(self) -> float:
        return self.loss_range if self.function.takes("loss_range") else float("inf")

    def budget(self, start: float = 1.0) -> Budget:
        """δ for one end of one configuration, in a window whose start gets the fraction `start`."""
        budget = Budget(self.delta).split(CONFIGURATIONS, self.configurations)
        budget = budget.take(SHARE, self.share).take(START, start)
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
        if self.planned_samples is None:
            return GRID
        risk = None if self.planned_risk is None else self.planned_risk / self.loss_range
        # Not tuned to the share, which a traced program learns only under `vmap`.
        return tuned_mixture(self.planned_samples, risk, self.planned_kl, delta=delta / self.share)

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
