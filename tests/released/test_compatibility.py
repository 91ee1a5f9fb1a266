"""The checks of the released interface must catch each kind of break, and allow what only adds."""

import argparse
from collections import namedtuple

import pytest

from tests.released.compatibility import breaks, command_breaks

FUNCTION = {"signature": "(a, b=1, *, c='x', d=..., **more)", "options": "(*, e=2)"}


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (lambda a, b=1, *, c="x", d=0, **more: 0, []),
        (lambda a=0, b=1, new=0, *, d=len, c="x", newer=0, **renamed: 0, []),
        (lambda a, b=1, c="x", *, d=0, e=2: 0, []),
        (lambda a, b=1, *, d=0, **more: 0, ["c is gone"]),
        (lambda a, renamed=1, *, c="x", d=0, **more: 0, ["b is gone"]),
        (lambda a, /, b=1, *, c="x", d=0, **more: 0, ["a is gone"]),
        (lambda b=1, a=0, *, c="x", d=0, **more: 0, ["a has moved", "b has moved"]),
        (lambda a, new=0, b=1, *, c="x", d=0, **more: 0, ["b has moved"]),
        (lambda a, *, b=1, c="x", d=0, **more: 0, ["b has moved"]),
        (lambda a, b=2, *, c="x", d=0, **more: 0, ["b has another default"]),
        (lambda a, b=1, *, c="x", d, **more: 0, ["d has lost its default"]),
        (lambda a, b=1, *, c="x", d=0, new, **more: 0, ["new is new, and has no default"]),
        (lambda a, b=1, *, c="x", d=0: 0, ["e is gone"]),
        (lambda a, b=1, *, c="x", d=0, e=3: 0, ["e has another default"]),
    ],
)
def test_signatures(function, found):
    assert list(breaks(FUNCTION, function)) == found


@pytest.mark.parametrize(
    ("cls", "found"),
    [
        (namedtuple("Pair", "a b"), []),
        (namedtuple("Pair", "a b c", defaults=[0]), []),
        (namedtuple("Pair", "a b c"), ["the field c has no default"]),
        (namedtuple("Terms", "a b c", defaults=[0]), ["c makes it longer"]),
        (namedtuple("Pair", "b a"), ["its fields have changed"]),
        (namedtuple("Pair", "a c"), ["its fields have changed"]),
        (namedtuple("Pair", "a"), ["its fields have changed"]),
        (dict, ["its fields have changed"]),
    ],
)
def test_named_tuples(cls, found):
    assert list(breaks({"fields": ["a", "b"]}, cls)) == found


@pytest.mark.parametrize(
    ("base", "members", "found"),
    [
        (ValueError, {"size": property(len), "add": lambda self, x, y=0: 0}, []),
        (KeyError, {"size": 0, "add": lambda self, x: 0}, ["it is not a ValueError"]),
        (ValueError, {"add": lambda self, x: 0}, ["size is gone"]),
        (ValueError, {"size": lambda self: 0, "add": lambda self, x: 0}, ["size is a method"]),
        (ValueError, {"size": 0, "add": property(len)}, ["add is not a method"]),
        (ValueError, {"size": 0, "add": lambda self, y=0: 0}, ["x is gone"]),
    ],
)
def test_classes(base, members, found):
    released = {"bases": ["ValueError"], "members": {"size": {}, "add": {"signature": "(x)"}}}
    assert list(breaks(released, type("Planted", (base,), members))) == found


SWITCH = {"action": "store_true"}
ARGUMENTS = {"folder": {}, "batch": {"nargs": "?"}, "--seed": {}, "--json": SWITCH}


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"more": {"nargs": "*"}, "--new": {}}, []),
        ({"--seed": None, "--seeds": {}}, ["--seed is gone"]),
        ({"--seed": SWITCH}, ["--seed takes another number of values"]),
        ({"--json": {}}, ["--json takes another number of values"]),
        ({"--new": {"required": True}}, ["--new is required"]),
        ({"batch": {}}, ["batch takes another number of values"]),
        ({"folder": None}, ["folder is gone or has moved", "batch is gone or has moved"]),
        ({"more": {}}, ["more is required"]),
    ],
)
def test_commands(changes, found):
    parser = argparse.ArgumentParser()
    for name, options in (ARGUMENTS | changes).items():
        if options is not None:
            parser.add_argument(name, **options)
    released = {"flags": ["--seed"], "switches": ["--json"], "required": []}
    released["positionals"] = [["folder", None], ["batch", "?"]]
    assert list(command_breaks(released, parser)) == found
