"""A finished comparison, and the forms in which it is shown."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
from matplotlib.figure import Figure

from jaxcl.comparing.description import describe_comparison, means_table, raw_table
from jaxcl.comparing.plot import comparison_figure
from jaxcl.comparing.standings import Standings
from jaxcl.errors import require_choice
from jaxcl.report.html import to_html
from jaxcl.report.plots import png
from jaxcl.report.tables import as_csv, as_latex, as_text
from jaxcl.report.text import to_text
from jaxcl.store.files import csv_bytes, json_bytes, local_path, write_together
from jaxcl.store.folder import MANIFEST_FORMAT

if TYPE_CHECKING:
    import pandas as pd

LATEX_NOTE = (
    "% Means over seeds, with their standard errors. A certificate bounds a risk from above."
)
OF_A_DIFFERENCE = ("first", "second", "estimate", "lower", "upper", "obstacle", "proved", "better")


class Comparison(Standings):
    """`print` gives the table, and says which differences are proved."""

    def frame(self) -> "pd.DataFrame":
        """`rows`, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def table(self, format: str = "text") -> str:
        """A row for each learner, with means over the seeds.

        Args:
            format: `text`; `csv`, with every digit; or `latex`, which needs the package booktabs.
        """
        require_choice("format", format, ["text", "csv", "latex"])
        if format == "csv":
            return as_csv(raw_table(self))
        table = means_table(self)
        return as_text(table) if format == "text" else f"{LATEX_NOTE}\n{as_latex(table)}"

    def figure(self) -> Figure:
        """Each learner's risk from task to task, and the differences with their bounds."""
        return comparison_figure(self)

    def report(self) -> str:
        """One self-contained HTML page."""
        return to_html(describe_comparison(self, f"A comparison of {len(self.runs)} learners"))

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl compare --json`."""
        return dict(describe_comparison(self).fields)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the tables, the plot and the report into `folder`."""
        if jax.process_index() != 0:
            return
        texts = {"table.csv": self.table("csv"), "table.tex": self.table("latex")}
        texts |= {"table.txt": f"{self}\n", "report.html": self.report()}
        rows = self.rows()
        pairs = ([getattr(each, name) for name in OF_A_DIFFERENCE] for each in self.differences)
        files = {
            **{name: text.encode(errors="backslashreplace") for name, text in texts.items()},
            "seeds.csv": csv_bytes([rows[0], *(row.values() for row in rows)]),
            "differences.csv": csv_bytes([OF_A_DIFFERENCE, *pairs]),
            "summary.json": json_bytes({"format": MANIFEST_FORMAT} | self.as_dict()),
            "comparison.png": png(self.figure()),
        }
        local_path(folder).mkdir(parents=True, exist_ok=True)
        write_together({Path(folder, name): content for name, content in files.items()})

    def __str__(self) -> str:
        return to_text(describe_comparison(self))
