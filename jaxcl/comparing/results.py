"""A finished comparison: its figures, and the forms in which it is shown."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from jaxcl.comparing import page, tables
from jaxcl.comparing.differences import Difference
from jaxcl.engine.results import Run
from jaxcl.errors import InputError, require_choice
from jaxcl.losses import ZERO_ONE
from jaxcl.report.plots import png
from jaxcl.store.files import csv_bytes, json_bytes, local_path, write_together
from jaxcl.store.folder import MANIFEST_FORMAT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMATS = {"text": "txt", "csv": "csv", "latex": "tex"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """`print` gives the table, and says which differences are proved."""

    runs: Mapping[str, Sequence[Run]] = field(repr=False)
    """Each learner's, by seed."""
    differences: Sequence[Difference] = field(repr=False)
    points: Mapping[str, Mapping[str, Any]] = field(repr=False)
    """For each row, its learner's name and its values from the grid."""
    delta: float
    last: int | None = None

    def difference(self, first: str, second: str) -> Difference:
        """The true risk of `first` less that of `second`."""
        for name in (first, second):
            require_choice("learner", name, list(self.runs))
        for each in self.differences:
            if {first, second} == set(each[:2]):
                return each if each.first == first else each.reversed()
        raise InputError("name two different learners.")

    @functools.cached_property
    def _figures(self) -> dict[str, list[dict[str, Any]]]:
        return {name: list(map(_figures_of, runs)) for name, runs in self.runs.items()}

    def rows(self) -> list[dict[str, Any]]:
        """Tidy rows, one for each learner and seed. A figure that is unknown is `None`."""
        rows = [
            {"name": name, **self.points[name], **figures}
            for name, seeds in self._figures.items()
            for figures in seeds
        ]
        axes = (column for point in self.points.values() for column in point)
        columns = dict.fromkeys(["name", *axes, *(column for row in rows for column in row)])
        return [columns | row for row in rows]

    def frame(self) -> "pd.DataFrame":
        """`rows`, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def table(self, format: str = "text") -> str:
        """A row for each learner, with means over the seeds, as `text`, `csv` or `latex`."""
        require_choice("format", format, list(FORMATS))
        return {"text": tables.as_text, "csv": tables.as_csv, "latex": tables.as_latex}[format](
            self
        )

    def figure(self) -> "Figure":
        """Each learner's risk from task to task, and the differences with their bounds."""
        return page.figure(self)

    def report(self) -> str:
        """One self-contained HTML page."""
        return page.html(self)

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl compare --json`."""
        verdicts = [
            d._asdict() | {"proved": d.proved, "better": d.better} for d in self.differences
        ]
        return {
            "delta": self.delta,
            "last": self.last,
            "rows": self.rows(),
            "differences": verdicts,
            "statement": tables.statement(self),
            "notes": tables.notes(self),
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the tables, the plot and the report."""
        if jax.process_index() != 0:
            return
        summary = self.as_dict()
        texts = {f"table.{suffix}": self.table(form) for form, suffix in FORMATS.items()}
        texts |= {"table.txt": f"{self}\n", "report.html": self.report()}
        files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        for name, rows in {"seeds": summary["rows"], "differences": summary["differences"]}.items():
            files[f"{name}.csv"] = csv_bytes([rows[0], *(row.values() for row in rows)])
        files["summary.json"] = json_bytes({"format": MANIFEST_FORMAT} | summary)
        files["comparison.png"] = png(self.figure())
        local_path(folder).mkdir(parents=True, exist_ok=True)
        write_together({Path(folder, name): content for name, content in files.items()})

    def __str__(self) -> str:
        return tables.in_full(self)


def _figures_of(run: Run) -> dict[str, Any]:
    if run.diverged:
        return {"seed": run.seed, "diverged": True}
    certificate, experiment = run.certificate, run.experiment
    figures = {
        "seed": run.seed,
        "diverged": False,
        "empirical_risk": certificate.empirical_risk,
        "test_risk": run.test_risk,
        "lower": certificate.lower if certificate.certified else None,
        "certificate": certificate.value if certificate.certified else None,
    }
    if run.online_risk is not None:
        figures["online_risk"] = run.online_risk
    # A table's final model has trained on the rows of its earlier windows.
    if run.test_risk is not None and experiment.outline.sampling is None:
        if run.has_accuracy:
            figures["final_accuracy"] = run.final_accuracy
        if experiment.scoring.loss != ZERO_ONE:
            figures["average_loss"] = run.average_loss
    if run.has_reserve and run.final_certificate.certified:
        figures["final_certificate"] = run.final_certificate.value
    if experiment.matrix and run.tasks > 1 and math.isfinite(run.transfer.forgetting):
        figures["forgetting"] = run.transfer.forgetting
    return figures
