"""A parser whose flags, and their help, come from the library's declarations."""

import argparse
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from jaxcl.cli.messages import flag
from jaxcl.cli.values import form_of
from jaxcl.errors import InputError, did_you_mean
from jaxcl.options import REQUIRED, Option, Source, merged

JSON = {"json": Option("json", bool, False, "Prints one JSON object.")}
EVERYTHING = "all"
WIDEST, TEXT_COLUMN = 100, 27


class Topic(NamedTuple):
    """Flags that `--help` shows when the topic's name is on the command line too."""

    name: str
    kind: str
    """The first screen lists the topics by this."""
    title: str
    options: Mapping[str, Option]
    also: Sequence[str]
    """The topics that are shown with it."""


class Parser(argparse.ArgumentParser):
    """A flag that is not given is `None`, so that the library's default applies."""

    def __init__(self, **settings: Any) -> None:
        # Abbreviated flags would stop working whenever a flag is added.
        super().__init__(allow_abbrev=False, **settings)
        self.options: dict[str, Option] = {}
        self.topics: list[Topic] = []
        self.main_flags: list[str] = []
        self.examples: Sequence[str] = ()
        self.words: Sequence[str] = ()
        self.set_defaults(parser=self)

    def flag(self, name: str, annotation: Any, text: str, default: Any = None) -> None:
        """Adds a flag of the command's own. Its `annotation` may be a `Form`."""
        self.add_options({name: Option(name, annotation, default, text)})
        self.set_defaults(**{name: default})

    def add_options(self, *sources: Source, without: Collection[str] = ()) -> None:
        """Adds a flag for each option of the `sources` that text can give."""
        self.main_flags += self._add(merged(*sources, without=[*without, *self.options]))

    def add_topic(
        self, name: str, kind: str, title: str, *sources: Source, also: Sequence[str] = ()
    ) -> None:
        """Like `add_options`, for flags that the first screen leaves out."""
        self.topics.append(Topic(name, kind, title, self._add(merged(*sources)), also))

    def _add(self, options: Mapping[str, Option]) -> dict[str, Option]:
        options = {n: o for n, o in options.items() if _is_switch(o) or form_of(o)}
        for name in (name for name in options if name not in self.options):
            self.options[name] = option = options[name]
            if not _is_switch(option) and (form := form_of(option)):
                self.add_argument(flag(name), dest=name, type=form.read, action=form.action)
            else:
                self.add_argument(flag(name), dest=name, action=argparse.BooleanOptionalAction)
        return options

    def as_words(self, options: Mapping[str, Any]) -> list[str]:
        """The flags that would give these values, so that the parser can check them."""
        words = []
        for key, value in options.items():
            if (name := key.replace("-", "_")) not in self.options:
                known = [name.replace("_", "-") for name in self.options]
                raise InputError(f"unknown option {key!r}.{did_you_mean(key, known)}")
            form = form_of(self.options[name])
            if isinstance(value, bool) and form is None:
                words.append(flag(name if value else f"no_{name}"))
            elif isinstance(value, bool):
                raise InputError(f"{key} takes a value, not true or false.")
            elif isinstance(value, list) and form and form.action == "append":
                words += [f"{flag(name)}={each}" for each in value]
            else:
                text = ",".join(map(str, value)) if isinstance(value, list) else value
                words.append(f"{flag(name)}={text}")
        return words

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.words = args or ()
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> None:
        """In a terminal, long help goes through the pager, so that its start is seen first."""
        named = {part for word in self.words for part in re.split("[=,]", word)}
        text = self.format_help(named)
        is_terminal = file is None and sys.stdout is not None and sys.stdout.isatty()
        if is_terminal and text.count("\n") >= shutil.get_terminal_size().lines:
            import pydoc  # Slow to import.

            pydoc.pager(text)
        else:
            print(text, end="", file=file)

    def format_help(self, named: Collection[str] = ()) -> str:
        """The first screen, or else the topics that are `named`."""
        if not self.options:
            return super().format_help()
        topics = [topic for topic in self.topics if {topic.name, EVERYTHING} & set(named)]
        beside = {name for topic in topics for name in topic.also}
        topics += [topic for topic in self.topics if topic.name in beside and topic not in topics]
        parts = self._first_screen() if EVERYTHING in named or not topics else []
        for topic in topics:
            rows = self._rows(topic.options.values())
            parts.append("\n".join([_wrapped("", self._prose(topic.title)), *rows]))
        return "\n\n".join(parts) + "\n"

    def _first_screen(self) -> list[str]:
        places = [action for action in self._actions if not action.option_strings]
        names = [str(action.metavar or action.dest.upper()) for action in places]
        shown = ({"?": "[{}]", "+": "{}..."}.get(str(action.nargs), "{}") for action in places)
        usage = " ".join([self.prog, *map(str.format, shown, names), "[FLAGS]"])
        rows = [_row(name, action.help or "") for name, action in zip(names, places, strict=True)]
        rows += self._rows(self.options[name] for name in self.main_flags)
        parts = [f"usage: {usage}", _wrapped("", self.description or ""), "\n".join(rows)]
        if self.examples:
            parts.append("\n  ".join(["Examples:", *(f"{self.prog} {e}" for e in self.examples)]))
        if self.topics:
            kinds: dict[str, list[str]] = {}
            for topic in self.topics:
                kinds.setdefault(topic.kind, []).append(topic.name)
            lead = (
                f"For the other flags, give --help with one of these names, or with {EVERYTHING}:"
            )
            rows = [_wrapped(f"  {kind:<10}", ", ".join(names)) for kind, names in kinds.items()]
            parts.append("\n".join([lead, *rows]))
        return parts

    def _rows(self, options: Iterable[Option]) -> list[str]:
        return [_row(_spelling(o), f"{self._prose(o.text)} {_default(o)}".strip()) for o in options]

    def _prose(self, text: str) -> str:
        """A docstring's text, in which backticks mark values as well as options."""
        text = re.sub("`([^`]*)`", lambda m: flag(m[1]) if m[1] in self.options else m[1], text)
        return text[:1].upper() + text[1:] if text[:1].isascii() else text


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the user set."""
    return {n: value for n in names if (value := getattr(arguments, n, None)) is not None}


def _is_switch(option: Option) -> bool:
    return option.kinds == (bool,)


def _spelling(option: Option) -> str:
    if form := form_of(option):
        return f"{flag(option.name)} {form.metavar}"
    return flag(option.name if option.default is False else f"[no_]{option.name}")


def _default(option: Option) -> str:
    value = option.default
    if value is True:
        return "Default: on."
    if value is REQUIRED or value is None or value is False or value == ():
        return ""
    entries = value if isinstance(value, tuple) else [value]
    return f"Default: {','.join(f'{e:g}' if isinstance(e, float) else str(e) for e in entries)}."


def _row(spelling: str, text: str) -> str:
    if len(start := f"  {spelling}  ") > TEXT_COLUMN:
        return f"{start.rstrip()}\n{_wrapped(' ' * TEXT_COLUMN, text)}".rstrip()
    return _wrapped(start.ljust(TEXT_COLUMN), text) or start.rstrip()


def _wrapped(start: str, text: str) -> str:
    width = min(max(shutil.get_terminal_size((WIDEST, 0)).columns, 2 * TEXT_COLUMN), WIDEST)
    indent = " " * len(start)
    return textwrap.fill(
        text, width, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )
