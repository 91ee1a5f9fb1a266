import ast
from pathlib import Path

import pytest

import jaxcl

SOURCE = Path(jaxcl.__file__).parent
CORE = {"bounds", "models", "data", "streams", "learners"}
SHARED = {"types", "errors", "limits", "options", "fast_keys"}
MAY_IMPORT = {
    "bounds": set(),
    "models": set(),
    "data": set(),
    "streams": {"bounds", "data"},
    "learners": {"bounds", "models"},
    "engine": CORE | {"store"},
    "oracle": CORE | {"engine"},
    "store": CORE | {"engine", "oracle"},
    "daily": CORE | {"engine", "store"},
    "report": CORE | {"engine", "oracle", "store", "daily"},
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name.split(".")[1] for name in names if name.startswith("jaxcl."))


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    found = {name for path in (SOURCE / package).rglob("*.py") for name in imported_packages(path)}
    assert found
    assert found <= MAY_IMPORT[package] | {package, *SHARED}


def test_every_public_name_exists():
    for module in (jaxcl, *(getattr(jaxcl, name) for name in [*CORE, "engine", "daily", "types"])):
        assert all(hasattr(module, name) for name in module.__all__)
