import ast
import graphlib
import pkgutil
from pathlib import Path

import pytest

import jaxcl

SOURCE = Path(jaxcl.__file__).parent
SHARED = {"types", "errors", "lazy", "limits", "options", "losses", "progress"}
SHARED |= {"outputs", "prng", "precision", "threads", "logits", "cgroups"}
LEARNING = {"bounds", "data", "streams", "models", "learners"}
MAY_IMPORT = {
    "bounds": set(),
    "losses": {"bounds"},
    "tables": set(),
    "data": {"tables"},
    "models": set(),
    "runtime": {"data"},
    "store": {"bounds", "tables"},
    "audit": {"bounds", "tables", "store"},
    "streams": {"bounds", "data"},
    "learners": {"bounds", "data", "models"},
    "features": {"data", "models"},
    "engine": LEARNING | {"store", "features", "runtime"},
    "oracle": LEARNING | {"engine"},
    "tabular": LEARNING | {"tables", "store", "audit", "engine"},
    "language": LEARNING | {"tables", "engine"},
    "daily": {"store", "audit"},
    "saved_models": {"bounds", "data", "learners", "store", "features", "engine", "tabular"},
    "report": LEARNING | {"store", "audit", "engine", "oracle", "language"},
    "comparing": {"bounds", "store", "engine", "report"},
}
WITHOUT_JAX = ("tables", "store", "audit", "data")


def imports_in(node):
    """All but those for type checkers, by which a public module lists its lazy names."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)
    is_for_checkers = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_checkers else ast.iter_child_nodes(node):
        yield from imports_in(child)


def imported_by(package):
    paths = [*(SOURCE / package).rglob("*.py"), *SOURCE.glob(f"{package}.py")]
    return {name for path in paths for name in imports_in(ast.parse(path.read_bytes()))}


@pytest.mark.parametrize("package", [*MAY_IMPORT, *sorted(SHARED)])
def test_imports_run_one_way(package):
    names = imported_by(package)
    found = {name.split(".")[1] for name in names if name.startswith("jaxcl.")}
    assert names
    assert found <= MAY_IMPORT.get(package, set()) | {package, *SHARED, "__version__"}


def modules_named_in(node, modules):
    """Wherever the import stands: in a function, or only for type checkers."""
    for child in ast.walk(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            inner = (f"{child.module}.{alias.name}" for alias in child.names)
            yield from (name if name in modules else child.module for name in inner)


def import_cycle(sources):
    """The modules of one cycle, or `None`. `sources` has each module's text by its name."""
    graph = {
        name: set(modules_named_in(ast.parse(text), sources)) & sources.keys()
        for name, text in sources.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_no_modules_import_each_other():
    def name(path):
        return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)

    sources = {name(p).removesuffix(".__init__"): p.read_bytes() for p in SOURCE.rglob("*.py")}
    # The root only lists the public names, for type checkers, and loads each on first use.
    del sources["jaxcl"]
    assert import_cycle(sources) is None


@pytest.mark.parametrize(
    "back",
    ["import p.a", "def f():\n from p import a", "if TYPE_CHECKING:\n from p.a import A"],
)
def test_a_cycle_is_found_wherever_its_import_stands(back):
    sources = {"p": "", "p.a": "from p.b import B", "p.b": "from p import c", "p.c": ""}
    assert import_cycle(sources) is None
    assert set(import_cycle(sources | {"p.c": back})) == {"p.a", "p.b", "p.c"}


def test_every_package_has_its_place():
    found = {module.name for module in pkgutil.iter_modules([str(SOURCE)])}
    assert found == {*MAY_IMPORT, *SHARED, "cli", "__main__"}


@pytest.mark.parametrize("package", WITHOUT_JAX)
def test_files_and_folders_need_no_jax(package):
    libraries = {name.split(".")[0] for name in imported_by(package)}
    assert not libraries & {"jax", "flax", "optax", "chex", "matplotlib"}


def test_every_public_name_exists():
    for module in (jaxcl, *(getattr(jaxcl, n) for n in [*LEARNING, "engine", "daily", "types"])):
        assert all(hasattr(module, name) for name in module.__all__)
