"""Runs the examples in the docs and the docstrings, and follows the docs' links."""

import doctest
import importlib
import re
import shlex

import pytest

from jaxcl.cli import main
from tests.pages import BLOCK, PAGES, ROOT, blocks, text


def examples(page):
    return [(kind, code) for kind, code, is_long in blocks(page) if not is_long]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for program, *words in map(shlex.split, code.splitlines()):
                assert (program, main(words)) == ("jaxcl", 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", text(page))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in sorted((ROOT / "jaxcl").rglob("*.py"))
        if ">>>" in text(path)
    ],
)
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert failed == 0 < attempted
