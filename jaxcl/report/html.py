"""A document as one self-contained page, with no script and no link."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

import jinja2

from jaxcl.bounds.rounding import format_limit
from jaxcl.errors import InputError
from jaxcl.report import plots
from jaxcl.report.document import Cell, Document, Mark, Plot, RangeChart
from jaxcl.store.files import write_atomically

GENERATOR = b'<meta name="generator" content="jaxcl report">'
CHECKSUM = re.compile(rb'<meta name="sha256" content="(\w+)">')
"""A page may lie anywhere, so it carries the digest by which it is known to be unedited."""


def to_html(document: Document) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcl.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "cell": Cell.of}
    environment.filters |= {"image": _image, "layout": _layout}
    return environment.get_template("page.html").render(page=document)


def write_page(path: Path, page: str) -> None:
    """Replaces only a report. One that was edited is kept beside the new one."""
    if path.is_file():
        with path.open("rb") as file:
            if GENERATOR not in file.read(1024):
                raise InputError(f"{path} exists, and is not a report: choose another name.")
    content = page.encode(errors="backslashreplace")
    checksum = f'<meta name="sha256" content="{hashlib.sha256(content).hexdigest()}">'
    write_atomically(path, content.replace(GENERATOR, GENERATOR + checksum.encode(), 1), _unedited)


def _unedited(report: Path) -> bool:
    found = CHECKSUM.search(content := report.read_bytes())
    digest = hashlib.sha256(CHECKSUM.sub(b"", content, 1)).hexdigest()
    return found is not None and found[1] == digest.encode()


def _image(plot: Plot) -> dict[str, Any]:
    figure = plot.draw()
    source = "data:image/png;base64," + base64.b64encode(plots.png(figure)).decode()
    return {"source": source, "inches": figure.get_figwidth()}


def _layout(chart: RangeChart) -> dict[str, Any]:
    """Positions are percentages, so that the marks stretch with the page and the text does not."""
    placed = [(place, mark) for place, mark in enumerate(chart.marks) if mark]
    statements = [mark.statement for _, mark in placed]
    ends = [end or 0.0 for each in statements for end in (each.lower, each.upper)]
    ticks = plots.round_ticks(min(0, *ends), max(chart.limit or 0, *ends))

    def height(value: float | None) -> str | None:
        if value is None:
            return None
        return f"{100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]):.2f}%"

    def drawn(place: int, mark: Mark) -> tuple[Any, ...]:
        figures = mark.statement.lower, mark.statement.estimate, mark.statement.upper
        return mark, f"{100 * (place + 0.5) / len(chart.marks):.2f}%", *map(height, figures)

    return {
        "ticks": {height(tick): format_limit(tick, statements[0].unit) for tick in ticks},
        "limit": height(chart.limit),
        "marks": [drawn(*each) for each in placed],
    }
