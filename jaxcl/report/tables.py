"""A table as text, CSV or LaTeX. In each of them, a user's text stays text."""

from jaxcl.report.document import Cell, Table
from jaxcl.store.files import csv_bytes

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    # At the start of a row, these two would be read as part of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)


def printable(text: str) -> str:
    """Labels come from users' files, and must not drive the terminal."""
    return "".join(c if c.isprintable() else "?" for c in text)


def as_text(table: Table) -> str:
    rows = _texts(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if table.kind == "figures" else str.ljust
    lines = ([row[0].ljust(widths[0]), *map(pad, row[1:], widths[1:])] for row in rows)
    return "\n".join("   ".join(line).rstrip() for line in lines)


def as_csv(table: Table) -> str:
    """Numbers keep every digit, and no text is read as a spreadsheet's formula."""
    rows = filter(None, [table.headings, *table.rows])
    return csv_bytes([str(c) if isinstance(c, Cell) else c for c in row] for row in rows).decode()


def as_latex(table: Table) -> str:
    """A `tabular`, which needs the package booktabs."""
    rows = _texts(table)
    lines = [" & ".join(cell.translate(LATEX) for cell in row) + r" \\" for row in rows]
    if table.headings:
        lines.insert(1, r"\midrule")
    columns = "l" + ("r" if table.kind == "figures" else "l") * (len(rows[0]) - 1)
    begin, end = rf"\begin{{tabular}}{{{columns}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", *lines, r"\bottomrule", end, ""])


def _texts(table: Table) -> list[list[str]]:
    rows = filter(None, [table.headings, *table.rows])
    return [[printable(str(Cell.of(cell))) for cell in row] for row in rows]
