import inspect
from dataclasses import dataclass

import pytest

from jaxcl import InputError
from jaxcl.options import checked, declared, refuse_strays


@dataclass(frozen=True, kw_only=True)
class Shared:
    rate: float = 0.1
    """How fast
    it goes.

    More than a flag's help needs.
    """
    quiet: bool = False


@checked(Shared)
def first(model, width: int = 3, *, low=0, high=1, **shared):
    """Does a thing.

    Args:
        width: how wide
            it is: very.
        low, high: the ends.

    Returns:
        width: not this.
    """
    return shared


def test_texts_and_defaults_come_from_the_declarations():
    assert {name: (o.default, o.text) for name, o in declared(first).items()} == {
        "width": (3, "how wide it is: very."),
        "low": (0, "the ends."),
        "high": (1, "the ends."),
        "rate": (0.1, "How fast it goes."),
        "quiet": (False, ""),
    }


def test_help_has_the_options_that_are_passed_on():
    assert inspect.signature(first).parameters["rate"].default == 0.1
    assert "rate: How fast it goes." in inspect.getdoc(first)
    assert first(None, rate=2) == {"rate": 2}
    with pytest.raises(TypeError, match="Did you mean 'rate'"):
        first(None, rat=2)


def test_only_some_may_be_passed_on():
    second = checked(declared(Shared, "quiet"))(lambda **options: options)
    assert list(declared(second)) == ["quiet"]
    with pytest.raises(InputError, match="unknown option 'rate'"):
        second(rate=1)


def test_an_option_of_another_is_refused():
    sources = {"first": first, "shared": Shared}
    refuse_strays("kind", ["shared"], sources, {"rate": 1, "of_neither": 1})
    with pytest.raises(InputError, match="`width` is for the kind first, not shared"):
        refuse_strays("kind", ["shared"], sources, {"width": 1})
