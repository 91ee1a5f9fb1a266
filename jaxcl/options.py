"""What every factory does with its options: shows them, checks their names, and records them."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias, TypeVar, cast

from jaxcl.errors import InputError, require_choice

Factory = TypeVar("Factory", bound=Callable[..., Any])
Options: TypeAlias = Callable[[], Mapping[str, Any]]
"""Gives the options that differ from their defaults. It is a function so that it can be hashed."""


class UnknownOptionError(InputError, TypeError):
    """Python raises `TypeError` for an unknown keyword, and programs may catch that."""


def checked(
    *sources: Callable[..., Any], refused: Collection[str] = ()
) -> Callable[[Factory], Factory]:
    """Makes a mistyped keyword name the nearest one.

    The function's `**` argument takes the keyword-only options of `sources`, which `help` lists.
    It leaves out those that are `refused`, for which the function has a message of its own.
    """

    def decorate(function: Factory) -> Factory:
        own = inspect.signature(function).parameters
        passed_on = [
            parameter
            for source in sources
            for parameter in inspect.signature(source).parameters.values()
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.name not in own
        ]
        parameters = sorted([*own.values(), *passed_on], key=lambda parameter: parameter.kind)
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        parameters = [parameter for parameter in parameters if parameter.name not in refused]

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                for name in keywords:
                    require_choice("option", name, names)
            except InputError as error:
                raise UnknownOptionError(f"{function.__name__}: {error}") from None
            return function(*arguments, **keywords)

        call.__signature__ = inspect.signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        return cast(Factory, call)

    return decorate


def recorded(*sources: Callable[..., Any]) -> Callable[[Factory], Factory]:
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


def _is_default(value: Any, default: Any) -> bool:
    plain = tuple(value) if isinstance(value, list) else value
    comparable = isinstance(default, int | float | str | tuple)
    return value is default or (
        comparable and isinstance(plain, int | float | str | tuple) and plain == default
    )
