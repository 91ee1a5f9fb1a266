import ast
import pkgutil
from pathlib import Path

import pytest

import jaxcl

SOURCE = Path(jaxcl.__file__).parent
SHARED = {"types", "errors", "lazy", "limits", "options", "losses", "progress"}
SHARED |= {"outputs", "prng", "precision", "threads"}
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
    "learners": {"bounds", "models"},
    "features": {"data", "models"},
    "engine": LEARNING | {"store", "features"},
    "oracle": LEARNING | {"engine"},
    "tabular": LEARNING | {"tables", "store", "audit", "engine"},
    "daily": {"store", "audit"},
    "saved_models": {"bounds", "data", "learners", "store", "features", "engine", "tabular"},
    "report": LEARNING | {"store", "audit", "engine", "oracle"},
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
