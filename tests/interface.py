"""Lists the public interface. `python -m tests.interface` writes it into tests/interface.md."""

import dataclasses
import functools
import inspect
import textwrap
from pathlib import Path

import jaxcl
from jaxcl.cli import COMMANDS, parser_for
from jaxcl.cli.messages import flag
from jaxcl.saved_models import SavedModel
from jaxcl.store.folder import Event, Folder, Results
from jaxcl.tabular.prediction import Predictions
from jaxcl.tabular.stream import TableStream

PAGE = Path(__file__).with_suffix(".md")
PLAIN = (bool, int, float, str, tuple, type(None))

RETURNED_ONLY = (Folder, Results, Event, SavedModel, Predictions, TableStream)
NOT_CONSTRUCTED = {"Statement", "Certificate", "Run", "Status", "OracleResult", "Program", "Trace"}
NOT_CONSTRUCTED |= {"OracleProgram", "OracleTrace", "AuditStatus", "Comparison", "Versus"}
NOT_CONSTRUCTED |= {cls.__name__ for cls in RETURNED_ONLY}
# Members that jaxcl's own packages share. Any other is public, so none becomes so unnoticed.
INTERNAL = {
    "Run": "experiment carry audit test_residuals draw_variance last_task predictor risk_rows key"
    " settings sealed_losses final_scores final_fields starting_point",
    "Settings": "function mixture parameters asserting is_sealed",
    "Statement": "over where",
    "Certificate": "over where loss_phrase end_of_evidence",
    "Comparison": "points",
    "Training": "first_weights declaring start augmented descend at_new_task count_epochs optimise",
    "Trace": "evidence",
    "OracleTrace": "record",
    "Status": "of",
    "AuditStatus": "of book readings stop",
    "Folder": "state save mend_copies unpack",
    "Results": "state",
    "Predictor": "outputs",
    "Roles": "sizes assign holds_out with_room_for with_official_test given_pools "
    "pools_by_part tests_on_all",
    "TableOptions": "is_regression",
    "Encoding": "length rows",
    "TableStream": "fingerprint stored plan load task derived_from outline identity baseline",
    "DatasetStream": "choose_sizes pools_for outline",
    "OracleSettings": "input_size support_size",
    "Linear": "prior_spread describe minimiser fit_coordinates",
    "MLP": "prior_spread describe minimiser fit_coordinates",
}
ATTRIBUTES = {
    "Ledger": "settings provenance",
    "DivergenceError": "runs",
    "DatasetStream": "dataset tasks",
    "TableStream": "tasks windows",
}


class _Anything:
    def __repr__(self):
        return "…"


def signature(function):
    """Without annotations, and with plain defaults only, which print alike in every version."""

    def shown(parameter):
        plain = parameter.default is parameter.empty or type(parameter.default) in PLAIN
        default = parameter.default if plain else _Anything()
        return parameter.replace(annotation=parameter.empty, default=default)

    own = inspect.unwrap(function) if hasattr(function, "sources") else function
    parameters = inspect.signature(own).parameters.values()
    return str(inspect.Signature([shown(p) for p in parameters if p.name != "self"]))


def passed_on(function):
    """Names the groups of options that its `**` takes. Each is listed where it is declared."""
    groups = (
        ", ".join(f"`{name}`" for name in source)
        if isinstance(source, dict)
        else f"the options of `{source.__name__}`"
        for source in getattr(function, "sources", ())
    )
    return f" It also takes {listed}." if (listed := " and ".join(groups)) else ""


def is_made(thing):
    """Whether users call it themselves."""
    if not inspect.isclass(thing):
        return True
    return not (thing.__name__ in {*NOT_CONSTRUCTED, "Stream"} or issubclass(thing, Exception))


def public_members(cls, with_fields=True):
    """Each by name. A field is `None`."""
    fields = [*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ())]
    own = [base for base in cls.__mro__ if base.__module__.startswith("jaxcl")]
    defined = {name: member for base in own for name, member in vars(base).items()}
    hidden = INTERNAL.get(cls.__name__, "").split()
    names = [*fields * with_fields, *ATTRIBUTES.get(cls.__name__, "").split()]
    return {
        name: None if name in names else getattr(cls, name)
        for name in [*names, *(name for name in defined if name not in fields)]
        if not name.startswith("_") and name not in hidden
    }


def members(cls, with_fields):
    for name, member in public_members(cls, with_fields).items():
        is_method = callable(member) and not isinstance(member, functools.cached_property)
        yield f"`{name}{signature(member) if is_method else ''}`"


def entry(name, thing):
    documented = thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
    summary = f" {thing.__doc__.strip().splitlines()[0]}" if documented else ""
    made, summary = is_made(thing), summary + passed_on(thing)
    listed = ", ".join(members(thing, with_fields=not made)) if inspect.isclass(thing) else ""
    return f"- `{name}{signature(thing) if made else ''}`{summary}" + f" Has {listed}." * bool(
        listed
    )


def public_modules(module, homes):
    """Each module, with the things that it is the first to have, and the names of the others."""
    things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    own, aliases = {}, []
    for name, thing in things.items():
        if id(thing) in homes:
            aliases.append(name)
        elif not inspect.ismodule(thing):
            homes.add(id(thing))
            own[name] = thing
    yield module, own, aliases
    for thing in filter(inspect.ismodule, things.values()):
        yield from public_modules(thing, homes)


def python_sections():
    for module, own, aliases in public_modules(jaxcl, set()):
        lines = (entry(name, thing) for name, thing in own.items())
        also = [f"Also here: {', '.join(f'`{name}`' for name in aliases)}."] * bool(aliases)
        yield from [f"### `{module.__name__}`", "\n".join(lines), *also]


def public_functions():
    """Each by name, with the methods, and the classes whose `__init__` is written by hand."""
    things = {cls.__name__: cls for cls in RETURNED_ONLY}
    for module, own, _ in public_modules(jaxcl, set()):
        things |= {f"{module.__name__}.{name}": thing for name, thing in own.items()}
    for name, thing in things.items():
        is_record = dataclasses.is_dataclass(thing) or hasattr(thing, "_fields")
        if is_made(thing) and not is_record:
            yield name, thing
        for own, member in public_members(thing).items() if inspect.isclass(thing) else ():
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield f"{name}.{own}", member


def commands():
    return {name: parser_for(name) for name in COMMANDS}


def command_lines():
    """Each command's main flags, and then its topics. A topic that came before is only named."""
    first_in = {}
    for command, parser in commands().items():
        places = [action.dest.upper() for action in parser._actions if not action.option_strings]
        yield _flags(f"- `{' '.join(['jaxcl', command, *places])}`", parser.main_flags)
        repeated = {}
        for topic in (topic for topic in parser.topics if topic.options):
            home = first_in.setdefault((topic.name, *topic.options), command)
            if home == command:
                yield _flags(f"    - {topic.name}", topic.options)
            else:
                repeated.setdefault(home, []).append(topic.name)
        for home, names in repeated.items():
            yield _wrapped(f"    - as in `jaxcl {home}`: {', '.join(names)}")


def _flags(start, names):
    return _wrapped(f"{start}: " + " ".join(f"`{flag(name)}`" for name in sorted(names)))


def _wrapped(line):
    indent = " " * (line.index("-") + 2)
    return textwrap.fill(line, 100, subsequent_indent=indent, break_on_hyphens=False)


def listing():
    returned = "\n".join(entry(cls.__name__, cls) for cls in RETURNED_ONLY)
    sections = ["# The public interface, as `python -m tests.interface` lists it"]
    sections += ["## Commands", "\n".join(command_lines()), "## Python", *python_sections()]
    return "\n\n".join([*sections, "### Types that are only returned", returned]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(listing(), encoding="utf-8")
