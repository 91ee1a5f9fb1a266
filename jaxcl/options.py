"""Options, read from where they are declared: a dataclass's fields, or a function's keywords.

Flags, TOML keys, `help()` and a folder's configuration all come from `declared`.
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import re
import sys
import textwrap
import types
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, Union, cast, get_args, get_origin

from jaxcl.errors import InputError, require_choice

Factory = TypeVar("Factory", bound=Callable[..., Any])
Options: TypeAlias = Callable[[], Mapping[str, Any]]
"""Gives the options that differ from their defaults. It is a function so that it can be hashed."""

REQUIRED = inspect.Parameter.empty
PLAIN = (bool, int, float, str)
MOST_NAMED = 6
"""A refusal names the factories that do take an option, if they are no more than this."""
# A Google-style section, and an entry in it with the lines that continue it.
SECTION = re.compile(r"^(?:Args|Attributes):\n((?: +.*\n?)+)", re.MULTILINE)
ENTRY = re.compile(r"^(\w+(?:, \w+)*): (.*(?:\n .*)*)", re.MULTILINE)


class Option(NamedTuple):
    name: str
    annotation: Any
    default: Any
    text: str
    """The first paragraph of its documentation."""
    is_positional: bool = False

    @property
    def kinds(self) -> tuple[Any, ...]:
        """The plain types that it takes, and `Sequence`s of them. Only those have a flag."""
        members = _members(type(self.default) if self.annotation is REQUIRED else self.annotation)
        # `Numeric` is `Any`, since it may be traced.
        if Any in members and (len(members) > 1 or type(self.default) in (int, float)):
            return (float,)
        return tuple(each for each in members if each in PLAIN or entry_kinds(each))


Source: TypeAlias = Callable[..., Any] | Mapping[str, Option]
"""A dataclass, a function, or some of the options that `declared` found in one."""


class UnknownOptionError(InputError, TypeError):
    """Python raises `TypeError` for an unknown keyword, and programs may catch that."""


def declared(source: Source, *names: str) -> dict[str, Option]:
    """The options of `source` by name, with those that it passes on. `names` picks some.

    A function's required positional arguments, such as a learner's model, are no options unless
    they are named.
    """
    found = source if isinstance(source, Mapping) else _read(source)
    if names:
        return {name: found[name]._replace(is_positional=False) for name in names}
    return {n: o for n, o in found.items() if not (o.is_positional and o.default is REQUIRED)}


def merged(*sources: Source, without: Collection[str] = ()) -> dict[str, Option]:
    """The options of several sources. Of two with one name, the first stands."""
    options: dict[str, Option] = {}
    for source in sources:
        options |= {n: o for n, o in declared(source).items() if n not in {*options, *without}}
    return options


def picked(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that `values` has."""
    return {name: values[name] for name in names if name in values}


def entry_kinds(annotation: Any) -> tuple[Any, ...]:
    """The plain types of a sequence's entries. Anything else has none."""
    if get_origin(annotation) not in (Sequence, list, tuple):
        return ()
    return tuple(each for each in _members(get_args(annotation)[0]) if each in PLAIN)


def checked(*sources: Source, refused: Collection[str] = ()) -> Callable[[Factory], Factory]:
    """Declares whose options a function's `**` argument takes. A mistyped one names the nearest.

    Args:
        sources: their fields or keyword-only options join the function's signature and docstring.
        refused: names to leave out of those, for which the function has a message of its own.
    """

    def decorate(function: Factory) -> Factory:
        signature = inspect.signature(function)
        passed_on = {n: o for n, o in merged(*sources).items() if not o.is_positional}
        added = [o for o in passed_on.values() if o.name not in {*signature.parameters, *refused}]
        names = [*(p.name for p in _named(signature)), *(option.name for option in added)]

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                for name in keywords:
                    if name not in refused:
                        require_choice("option", name, names)
            except InputError as error:
                raise UnknownOptionError(f"{function.__name__}: {error}") from None
            return function(*arguments, **keywords)

        parameters = [*signature.parameters.values(), *map(_as_keyword, added)]
        parameters.sort(key=lambda parameter: parameter.kind)
        vars(call).update(__signature__=signature.replace(parameters=parameters))
        vars(call).update(sources=sources, passed_on=passed_on)
        if added:
            call.__doc__ = f"{inspect.getdoc(function) or ''}\n\n{_section(added)}"
        return cast(Factory, call)

    return decorate


def recorded(*sources: Source) -> Callable[[Factory], Factory]:
    """`checked`, for a factory whose product keeps the arguments in its field `options`.

    Defaults are left out, so an option that is added later changes no run's identity.
    """

    def decorate(function: Factory) -> Factory:
        factory = checked(*sources)(function)
        signature = inspect.signature(factory)

        @functools.wraps(factory)
        def call(*arguments: Any, **keywords: Any) -> Any:
            product = factory(*arguments, **keywords)
            given = signature.bind(*arguments, **keywords).arguments
            chosen = {
                name: value
                for name, value in given.items()
                if not _is_default(value, signature.parameters[name].default)
            }
            return product._replace(options=chosen.copy)

        return cast(Factory, call)

    return decorate


def refuse_strays(
    kind: str, chosen: Collection[str], sources: Mapping[str, Source], given: Mapping[str, Any]
) -> None:
    """Refuses an option in `given` that is for one of the `sources`, but for none of the `chosen`.

    Args:
        kind: what the sources are, such as `learner`.
        chosen: the names of those that will be used.
        sources: all of that kind, by name.
        given: options of any kind.
    """
    for name in chosen:
        require_choice(kind, name, sources)
    options = {name: declared(source) for name, source in sources.items()}
    for option, value in sorted(given.items()):
        takers = [name for name in options if option in options[name]]
        if not takers or set(takers) & set(chosen):
            continue
        if value is False and options[takers[0]][option].default is False:
            continue  # A switch that was off anyway.
        if len(takers) > MOST_NAMED:
            raise InputError(f"`{option}` is not for the {kind} {_either(chosen)}. Drop it.")
        raise InputError(
            f"`{option}` is for the {kind} {_either(takers)}, not {_either(chosen)}. Drop it, or "
            f"choose another {kind}."
        )


def _either(names: Collection[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last


def _members(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, types.UnionType)
    return get_args(annotation) if is_union else (annotation,)


def _named(signature: inspect.Signature) -> list[inspect.Parameter]:
    parameters = signature.parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@functools.cache
def _read(source: Callable[..., Any]) -> dict[str, Option]:
    is_dataclass = dataclasses.is_dataclass(source)
    texts = {name: option.text for name, option in getattr(source, "passed_on", {}).items()}
    for section in SECTION.findall(inspect.getdoc(source) or ""):
        for names, text in ENTRY.findall(textwrap.dedent(section)):
            texts |= dict.fromkeys(names.split(", "), text)
    for owner in reversed(inspect.getmro(cast(type, source))) if is_dataclass else ():
        texts |= _field_docstrings(owner) if dataclasses.is_dataclass(owner) else {}
    return {
        p.name: Option(
            p.name,
            p.annotation,
            p.default,
            " ".join(texts.get(p.name, "").partition("\n\n")[0].split()),
            p.kind is not p.KEYWORD_ONLY and not is_dataclass,
        )
        for p in _named(inspect.signature(source))
        if not p.name.startswith("_")
    }


def _field_docstrings(owner: type) -> dict[str, str]:
    """Python drops the string that follows a field, so they are read from the source."""
    try:
        module = ast.parse(inspect.getsource(sys.modules[owner.__module__]))
    except (OSError, TypeError):
        return {}
    bodies = [
        node.body
        for node in module.body
        if isinstance(node, ast.ClassDef) and node.name == owner.__name__
    ]
    return {
        ast.unparse(field.target): inspect.cleandoc(str(after.value.value))
        for body in bodies
        for field, after in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }


def _as_keyword(option: Option) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(
        option.name, kind, default=option.default, annotation=option.annotation
    )


def _section(options: Sequence[Option]) -> str:
    entries = (
        textwrap.fill(f"{o.name}: {o.text}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for o in options
    )
    return "\n".join(["Keyword Args:", *entries])


def _is_default(value: Any, default: Any) -> bool:
    plain = tuple(value) if isinstance(value, list) else value
    comparable = isinstance(default, int | float | str | tuple)
    return value is default or (
        comparable and isinstance(plain, int | float | str | tuple) and plain == default
    )
