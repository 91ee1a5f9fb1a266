"""Markdown tables, and the generated blocks of a page that hold them."""

import re
from collections.abc import Callable, Iterable, Sequence

BLOCK = re.compile(r"(<!-- generated: ([^\n]+) -->\n).*?(<!-- end -->)", re.S)


def markdown(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def refilled(page: str, text_of: Callable[[str], str | None]) -> str:
    """Refills each block that opens with `<!-- generated: NAME -->`, unless its text is None."""

    def refill(block: re.Match[str]) -> str:
        opening, name, closing = block.groups()
        return block[0] if (text := text_of(name)) is None else f"{opening}\n{text}\n\n{closing}"

    return BLOCK.sub(refill, page)
