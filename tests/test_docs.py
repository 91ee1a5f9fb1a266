"""Runs the examples in the docs and the docstrings, and follows the docs' links."""

import argparse
import doctest
import importlib
import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from jaxcl.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n+)?^```(python|console)\n(.*?)^```", re.S | re.M)
NOT_RUN = re.compile(r"(?:<!-- not run: [^\n]*-->\n+```console|^```sh)\n(.*?)^```", re.S | re.M)


def text(path):
    return path.read_text(encoding="utf-8")


def examples(page):
    return [(kind, code) for skipped, kind, code in BLOCK.findall(text(page)) if not skipped]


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


def long_commands():
    """The commands that take too long, or need data, to be run as they stand."""
    blocks = (code for page in PAGES for code in NOT_RUN.findall(text(page)))
    lines = (line for code in blocks for line in code.replace("\\\n", " ").splitlines())
    commands = (part.strip().removeprefix("srun ") for line in lines for part in line.split("&&"))
    return sorted({c for c in commands if c.startswith(("jaxcl ", "python ")) and " --" in c})


@pytest.mark.parametrize("command", long_commands())
def test_long_commands_are_understood(command, monkeypatch):
    class Parsed(Exception):
        pass

    def stopping(parse):
        def parse_and_stop(parser, *arguments):
            result = parse(parser, *arguments)
            if inspect.currentframe().f_back.f_code.co_filename == argparse.__file__:
                return result
            raise Parsed

        return parse_and_stop

    program, *words = shlex.split(command, comments=True)
    for name in ("parse_args", "parse_known_args"):
        parse = getattr(argparse.ArgumentParser, name)
        monkeypatch.setattr(argparse.ArgumentParser, name, stopping(parse))
    if program == "jaxcl":
        words = ["-m", "jaxcl", *words]
    is_module = words[0] == "-m"
    monkeypatch.setattr(sys, "argv", words[is_module:])
    monkeypatch.syspath_prepend((ROOT / words[0]).parent)
    with pytest.raises(Parsed):
        if is_module:
            runpy.run_module(words[1], run_name="__main__")
        else:
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")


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
