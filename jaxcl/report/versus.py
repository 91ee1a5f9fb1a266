"""Two checkpoints on held-out texts, described."""

from jaxcl.bounds.paired import Difference
from jaxcl.bounds.rounding import format_confidence
from jaxcl.language.versus import Versus
from jaxcl.report.document import Document, Finding, Note, Table

ALL = "all documents"


def describe_versus(result: Versus) -> Document:
    overall = result.overall

    def row(name: str | None, each: Difference) -> list[str]:
        (count, *means), (lower, _, upper) = result.means[name], each.rounded()
        figures = [f"{count:,}", *(f"{mean:.3f}" for mean in means)]
        proved = [lower, upper, each.better or "not proved"] if each.certified else [""] * 3
        return [ALL if name is None else name, *figures, *proved]

    def fields(name: str | None, each: Difference) -> dict[str, object]:
        measured = zip(("documents", "first_loss", "second_loss"), result.means[name], strict=True)
        return dict(measured) | each.as_dict()

    verdict = (
        f"{overall.better} is proved better." if overall.proved else "Neither is proved better."
    )
    headings = ["", "documents", "first", "second", "first − second, from", "to", "better"]
    together = (
        f"All rows hold together, with probability at least {format_confidence(overall.delta)}."
    )
    blocks = [
        Finding(verdict, "good" if overall.proved else "undecided") if overall.certified else None,
        f"The first is {overall.first}, and the second {overall.second}. Losses are in bits.",
        Table(headings, [row(None, overall), *(row(*each) for each in result.by.items())]),
        str(overall),
        Note(together * bool(result.by and overall.certified)),
    ]
    by = {name: fields(name, each) for name, each in result.by.items()}
    return Document("", blocks, result.warnings, {"overall": fields(None, overall), "by": by})
