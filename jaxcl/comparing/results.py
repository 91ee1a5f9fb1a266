"""A finished comparison, and the forms in which it is shown."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
from matplotlib.figure import Figure

from jaxcl.bounds.paired import VERDICTS
from jaxcl.comparing.description import describe_comparison
from jaxcl.comparing.means import means_table, raw_table
from jaxcl.comparing.plot import comparison_figure
from jaxcl.comparing.standings import Standings
from jaxcl.errors import require_choice
from jaxcl.report.html import to_html
from jaxcl.report.plots import png
from jaxcl.report.tables import as_csv, as_latex, as_markdown, as_text
from jaxcl.report.text import to_text
from jaxcl.store.files import csv_bytes, json_bytes, local_path, write_together
from jaxcl.store.folder import MANIFEST_FORMAT

if TYPE_CHECKING:
    import pandas as pd

LATEX_NOTE = (
    "% Means over seeds, with their standard deviations. A dagger: proved to win on most seeds too."
)
FORMATS = {
    "text": as_text,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": lambda table: f"{LATEX_NOTE}\n{as_latex(table)}",
}
OF_A_DIFFERENCE = (*VERDICTS[:2], "estimate", "lower", "upper", *VERDICTS[2:])


class Comparison(Standings):
    """`print` gives the table, and says which differences are proved."""

    def frame(self) -> "pd.DataFrame":
        """`rows`, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def table(
        self,
        format: str = "text",
        *,
        columns: Sequence[str] | None = None,
        accuracies: bool | None = None,
    ) -> str:
        """A row for each learner, with the mean ± the standard deviation over the seeds.

        Args:
            format: `text`; `csv`, with every digit; `markdown`; or `latex`, which needs the package
                booktabs. The last two set the best of each column in bold.
            columns: those to show, by their names in `rows`, and `proved`.
            accuracies: shows every error as an accuracy or, if false, every accuracy as an error.
                CSV keeps each figure as it is named.
        """
        require_choice("format", format, FORMATS)
        if format == "csv":
            return as_csv(raw_table(self, columns))
        return FORMATS[format](means_table(self, columns, accuracies))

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

    def _repr_html_(self) -> str:
        """For a notebook. In a frame of its own, the page's styles leave the notebook's alone."""
        page = html.escape(self.report())
        return f'<iframe srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'

    def __str__(self) -> str:
        return to_text(describe_comparison(self))
