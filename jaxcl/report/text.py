"""A certificate as plain text."""

import textwrap

from jaxcl.bounds.certificate import MAX_PENDING, Certificate, format_lower, format_upper

WIDTH = 100
FIRST_WINDOW = "The first window comes before any label, and counts as a full loss."


def describe_certificate(certificate: Certificate) -> str:
    """The sentence, the terms and the premises."""
    settings, rows = certificate.settings, list(term_rows(certificate).values())
    if certificate.lower is not None:
        rows.append(["lower bound", format_lower(certificate.lower, certificate.is_share)])
    when = "at every number of tasks" if certificate.holds_at_all_times else "at this number only"
    shared = f" over {settings.configurations} configurations" * (settings.configurations > 1)
    facts = (
        f"Tasks: {certificate.tasks:,}. Bound examples: {certificate.samples:,}. "
        f"Bound: {settings.bound}, δ = {settings.delta:g}{shared}, valid {when}."
    )
    sections = wrapped(str(certificate)), aligned(rows), wrapped(facts)
    return "\n\n".join([*sections, describe_premises(certificate)])


def describe_premises(certificate: Certificate) -> str:
    line = "{number}. [{status}] {statement} {detail}"
    premises = [
        textwrap.fill(
            printable(line.format(**premise._asdict())),
            WIDTH,
            subsequent_indent="   ",
        )
        for premise in certificate.premises
    ]
    return "\n".join([f"Status: {certificate.premise_summary}.", *premises])


def term_rows(certificate: Certificate) -> dict[str, list[str]]:
    """A label and a figure for each of `Terms` that applies, and for their sum."""
    is_share, terms = certificate.is_share, certificate.terms
    divergence = "log-ratio" if certificate.predictor == "drawn" else "KL"
    labels = {
        "empirical_risk": "empirical risk",
        **({"monte_carlo": "+ Monte Carlo"} if terms.monte_carlo else {}),
        "confidence": "+ confidence",
        "kl": f"+ {divergence} of {certificate.kl:,.1f} nats",
    }
    rows = {
        name: [text, format_risk(getattr(terms, name), is_share)] for name, text in labels.items()
    }
    total = "certificate" if certificate.certified else "bound (not a certificate)"
    return rows | {"sum": [total, format_upper(certificate.value, is_share)]}


def describe_gate(
    certificate: Certificate | None, limit: float, scope: str = "", max_pending: int = MAX_PENDING
) -> str:
    is_share = certificate is None or certificate.is_share
    valid = certificate is not None and certificate.certified
    shown = format_upper(certificate.value, is_share) if certificate and valid else "nothing"
    wanted = f"{100 * limit:.10g}%" if is_share else f"{limit:.10g}"
    verdict = "passed" if certificate and certificate.meets(limit, max_pending) else "FAILED"
    line = f"Gate {verdict}: {shown} certified{scope}, {wanted} allowed."
    if certificate is not None and certificate.clipped_at is not None:
        line += f" The risk is that of {certificate.loss_phrase}."
    if certificate is not None and certificate.pending:
        line += f" {certificate.end_of_evidence}"
        if certificate.pending > max_pending:
            line += f" That is too old: --max-pending allows {max_pending:,}."
    return printable(line)


def format_risk(value: float, is_share: bool) -> str:
    return f"{value:,.2%}" if is_share else f"{value:.4g}"


def wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH)


def printable(text: str) -> str:
    # Labels come from users' files, and must not drive the terminal.
    return "".join(c if c.isprintable() else "?" for c in text)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
