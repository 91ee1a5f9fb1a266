"""A table as text, CSV, Markdown or LaTeX. In each of them, a user's text stays text."""

from typing import Any

from jaxcl.report.document import Cell, Table
from jaxcl.store.files import csv_bytes

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"†": r"\dag{}"}
    # At the start of a row, these two would be read as part of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)
MARKDOWN = str.maketrans({sign: f"\\{sign}" for sign in "\\`*_[]<>|&~$"})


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
    rows = _texts(table, LATEX, r"\textbf{{{}}}")
    lines = [" & ".join(row) + r" \\" for row in rows]
    if table.headings:
        lines.insert(1, r"\midrule")
    columns = "l" + ("r" if table.kind == "figures" else "l") * (len(rows[0]) - 1)
    begin, end = rf"\begin{{tabular}}{{{columns}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", *lines, r"\bottomrule", end, ""])


def as_markdown(table: Table) -> str:
    headings, *rows = _texts(table, MARKDOWN, "**{}**")
    rule = ["---", *["---:" if table.kind == "figures" else "---"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


def _texts(table: Table, escapes: Any = (), strong: str = "{}") -> list[list[str]]:
    def text(cell: Cell) -> str:
        return (strong if cell.is_strong else "{}").format(printable(str(cell)).translate(escapes))

    return [[*map(text, map(Cell.of, row))] for row in filter(None, [table.headings, *table.rows])]
