"""A run: its ledger, its metrics and its model."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import Ledger, Provenance
from jaxcl.engine.audit import Audit
from jaxcl.engine.compiled import Carry, Record
from jaxcl.engine.experiment import Experiment
from jaxcl.errors import InputError, RunError
from jaxcl.types import PADDING, Key, Plan, Tree


@dataclass(frozen=True, eq=False)
class Run:
    """One seed's progress through a stream. It is never changed; `extend` gives a new one."""

    experiment: Experiment = field(repr=False)
    seed: int
    hyper: Mapping[str, float]
    carry: Carry | None = field(repr=False)
    """`None` once training has diverged."""
    audit: Audit = field(repr=False)
    test_residuals: np.ndarray = field(repr=False)
    """Each base example's summed pull on the test risk, from which its error is estimated."""
    metrics: Mapping[str, np.ndarray] = field(repr=False, default_factory=dict)
    """One value per task: `samples`, `empirical_risk`, `kl`, `test_risk`, and the learner's."""
    draw_variance: float = field(repr=False, default=0.0)

    @property
    def key(self) -> Key:
        return seed_key(self.seed)

    @property
    def tasks(self) -> int:
        """How many tasks are finished."""
        return len(self.metrics.get("samples", ()))

    @property
    def diverged(self) -> bool:
        return self.carry is None

    @property
    def state(self) -> Tree:
        """The learner's state after the last task."""
        if self.carry is None:
            raise RunError(f"seed {self.seed} diverged in task {self.tasks + 1} and has no model.")
        return self.carry.state

    @property
    def ledger(self) -> Ledger:
        """A new ledger of the finished tasks."""
        stream, scoring = self.experiment.stream, self.experiment.scoring
        failed = {**stream.failed_premises, **self.audit.failed_premises}
        if self.diverged:
            # The rows that remain are sound, but must not pass for the run that was planned.
            failed[5] = f"training diverged in task {self.tasks + 1}, which the ledger leaves out"
        return Ledger(
            self.metrics.get("samples", ()),
            self.metrics.get("empirical_risk", ()),
            self.metrics.get("kl"),
            log_ratio=self.metrics.get("log_ratio"),
            draws=[scoring.draws] * self.tasks if scoring.predictor == "gibbs" else None,
            provenance=Provenance(stream.protocol, True, scoring.loss.name, failed),
            **dataclasses.asdict(self.experiment.settings),
        )

    @functools.cached_property
    def certificate(self) -> Certificate:
        return certify(self.ledger)

    @property
    def test_risk(self) -> float:
        """The certified quantity, estimated on examples that nothing else touched."""
        weights = _task_weights(self.experiment, self.metrics["samples"])
        return float(np.average(self.metrics["test_risk"], weights=weights))

    @property
    def test_risk_standard_error(self) -> float:
        """Tasks share test examples, so errors are summed per example before they are squared."""
        total = _task_weights(self.experiment, self.metrics["samples"]).sum()
        return float(np.sqrt((self.test_residuals**2).sum() + self.draw_variance) / total)

    def rows(self, start: int = 0) -> list[dict[str, float]]:
        """The metrics as tidy rows, one per task from position `start` on."""
        return [
            {"seed": self.seed, "task": number + 1}
            | {name: values[number].item() for name, values in self.metrics.items()}
            for number in range(start, self.tasks)
        ]


def seed_key(seed: int) -> Key:
    return jax.random.fold_in(jax.random.key(0), seed)


def _task_weights(experiment: Experiment, samples: np.ndarray) -> np.ndarray:
    settings = experiment.settings
    by_sample = settings.function.takes("mixture") and settings.weighting != "task"
    return samples.astype(float) if by_sample else np.ones(len(samples))


def advanced(run: Run, plan: Plan, record: Record, carry: Carry) -> Run:
    """The run after the planned tasks, or after those before the first that diverged."""
    finished = int(np.logical_and.accumulate(record.finite[: len(plan.sample)]).sum())
    survivor = carry if finished == len(plan.sample) else None
    if finished == 0:
        return dataclasses.replace(run, carry=survivor)
    plan, record = jax.tree.map(lambda leaf: leaf[:finished], (plan, record))
    score, scoring = record.score, run.experiment.scoring
    if (score.samples != (plan.sample != PADDING).sum(1)).any():
        raise InputError("the stream's masks do not match its plan: padding must be masked out.")

    tested = plan.test != PADDING
    counts = np.maximum(tested.sum(1), 1)
    test_risk = score.test_losses.sum(1, dtype=float) / counts
    risks = score.loss_sums.astype(float) / score.examples_per_sum[:, None]
    latest = {
        **record.metrics,
        "samples": score.samples,
        "empirical_risk": np.minimum(risks.mean(1), scoring.loss.range),
        "kl": score.kl.astype(float),
        **({"log_ratio": score.log_ratio.astype(float)} if scoring.predictor == "drawn" else {}),
        "test_risk": test_risk,
    }
    metrics = {k: np.append(run.metrics.get(k, v[:0]), v, axis=0) for k, v in latest.items()}

    weights = _task_weights(run.experiment, score.samples)
    pulls = (weights / counts)[:, None] * (score.test_losses - test_risk[:, None])
    residuals = run.test_residuals.copy()
    np.add.at(residuals, plan.test[tested], pulls[tested])
    # Under gibbs, test examples share draws too. The spread of the draws' risks covers that.
    draw_variance = (weights**2 * risks.var(1)).sum() / max(risks.shape[1] - 1, 1)
    return dataclasses.replace(
        run,
        carry=survivor,
        audit=run.audit.after(plan, run.tasks),
        test_residuals=residuals,
        metrics=metrics,
        draw_variance=run.draw_variance + draw_variance,
    )
