"""What would break a program written against `interface.json`. Each check yields its findings.

That file records the interface of commit ef8594c. Nothing regenerates it, and it never changes.
In its signatures, `...` stands for a default whose value is not pinned.
"""

import inspect
import json
from pathlib import Path

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text(encoding="utf-8"))
EMPTY, OPEN = inspect.Parameter.empty, inspect.Parameter.VAR_KEYWORD
BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
# Programs unpack these results, which even a trailing field with a default would break.
UNPACKED = {"Gaussian", "Predictions", "Sample", "Terms", "Transfer"}


def parameters(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters


def hidden_options(released):
    """The keywords that the release took through a `**` parameter."""
    return parameters(released.get("options", "()"))


def signature_breaks(released, function):
    before, hidden = parameters(released["signature"]), hidden_options(released)
    now = {n: p for n, p in inspect.signature(function).parameters.items() if n != "self"}
    positions = [name for name, parameter in now.items() if parameter.kind in BY_POSITION]
    for position, (name, old) in enumerate(before.items()):
        if old.kind is OPEN:
            continue
        if old.kind is old.VAR_POSITIONAL:
            if position != len(positions) or all(p.kind is not old.kind for p in now.values()):
                yield f"*{name} is gone or has moved"
        elif name not in now or now[name].kind not in BY_NAME:
            yield f"{name} is gone"
        elif old.kind in BY_POSITION and positions[position : position + 1] != [name]:
            yield f"{name} has moved"
        else:
            yield from _default_breaks(old, now[name])
    is_open = any(parameter.kind is OPEN for parameter in now.values())
    for name, old in hidden.items():
        if name not in now or now[name].kind not in BY_NAME:
            yield from [] if is_open else [f"{name} is gone"]
        elif now[name].default is not None:  # which may stand for "not given"
            yield from _default_breaks(old, now[name])
    for name, new in now.items():
        is_required = new.default is EMPTY and new.kind in (*BY_POSITION, *BY_NAME)
        if is_required and name not in before and name not in hidden:
            yield f"{name} is new, and has no default"


def _default_breaks(old, new):
    if old.default is not EMPTY and new.default is EMPTY:
        yield f"{old.name} has lost its default"
    elif old.default not in (EMPTY, ...) and new.default != old.default:
        yield f"{old.name} has another default"


def breaks(released, thing, instance=None):
    """Of a function or a class. An `instance` shows the attributes that the class does not."""
    if "signature" in released:
        yield from signature_breaks(released, thing)
    for base in released.get("bases", ()):
        if base not in (cls.__name__ for cls in thing.__mro__):
            yield f"it is not a {base}"
    if "fields" in released:
        yield from _field_breaks(released["fields"], thing)
    for name, member in released.get("members", {}).items():
        declared = any(name in inspect.get_annotations(cls) for cls in thing.__mro__)
        if not (declared or hasattr(thing, name) or hasattr(instance, name)):
            yield f"{name} is gone"
            continue
        found = getattr(thing, name, None)
        is_method = callable(found) and not declared
        if is_method != ("signature" in member):
            yield f"{name} is {'a' if is_method else 'not a'} method"
        elif is_method:
            yield from signature_breaks(member, found)


def _field_breaks(before, cls):
    now = list(getattr(cls, "_fields", ()))
    if now[: len(before)] != before:
        yield "its fields have changed"
    for name in now[len(before) :]:
        if cls.__name__ in UNPACKED:
            yield f"{name} makes it longer"
        elif name not in cls._field_defaults:
            yield f"the field {name} has no default"


def command_breaks(released, parser):
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    for kind, counts in {"flags": (None, "?"), "switches": (0,)}.items():
        for flag in released[kind]:
            if flag not in flags:
                yield f"{flag} is gone"
            elif flags[flag].nargs not in counts:
                yield f"{flag} takes another number of values"
    for flag, action in flags.items():
        if action.required and not set(action.option_strings) & set(released["required"]):
            yield f"{flag} is required"
    places = [action for action in parser._actions if not action.option_strings]
    wider = {None: (None, "?", "+", "*"), "?": ("?", "*"), "+": ("+", "*")}
    for position, (name, count) in enumerate(released["positionals"]):
        if position >= len(places) or places[position].dest != name:
            yield f"{name} is gone or has moved"
        elif places[position].nargs not in wider[count]:
            yield f"{name} takes another number of values"
    for action in places[len(released["positionals"]) :]:
        if action.nargs not in ("?", "*"):
            yield f"{action.dest} is required"
