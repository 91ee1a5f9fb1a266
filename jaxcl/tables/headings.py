"""Matching the name that a user gives to a column's heading."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from jaxcl.errors import InputError
from jaxcl.tables.spellings import STRAY_SEPARATORS

LISTED = 20


def normal_name(heading: str) -> str:
    """A heading without its case, spacing or punctuation: `Empirical Risk` is `empiricalrisk`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


def loose_name(heading: str) -> str:
    """A heading without its case, spacing or underscores. Symbols count: `%` is not `#`."""
    folded = unicodedata.normalize("NFKC", heading).casefold()
    return re.sub(r"[\s_\u200b\ufeff]+", "", folded).rstrip(STRAY_SEPARATORS) or folded.strip()


def no_such_column(path: Path, missing: Sequence[str], headings: Sequence[str]) -> InputError:
    listed = ", ".join(repr(heading[:60]) for heading in headings[:LISTED])
    more = f" and {len(headings) - LISTED:,} more" if len(headings) > LISTED else ""
    found = f" Its header has {listed}{more}." if headings else ""
    wanted = " or ".join(name if name.isidentifier() else repr(name) for name in missing)
    alike = [heading for heading in headings if loose_name(heading) == loose_name(missing[0])]
    by_name = {loose_name(heading): heading for heading in headings}
    close = alike or [
        by_name[name] for name in difflib.get_close_matches(loose_name(missing[0]), by_name, n=1)
    ]
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return InputError(f"{path} has no column named {wanted}.{found}{hint}")
