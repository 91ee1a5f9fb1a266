"""The manual's pages, and their code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- tested [^\n]*-->\n)?^```(python|console|sh)\n(.*?)^```", re.S | re.M)


def text(path):
    return path.read_text(encoding="utf-8")


def blocks(page, section=None):
    """Each block's kind and code, and whether it is too long to run as it stands."""
    whole = text(page)
    found = BLOCK.findall(
        whole.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else whole
    )
    return [(kind, code, kind == "sh" or bool(marked)) for marked, kind, code in found]
