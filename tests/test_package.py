"""The package's layout, and what it imports."""

import ast
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import run_python

import geogroup

PACKAGE = Path(geogroup.__file__).parent
# Within each package, a part imports only itself and those after it.
IMPORT_ORDERS = {
    "geogroup": "__main__ precompile dask accessor samples api clustering storage plots export "
    "inference layers scores models distance surfaces inputs crs algorithms progress settings "
    "registry errors",
    "geogroup.algorithms": "statistics regions proximity manifold cluster_scores assignment kmeans "
    "density hierarchy graph geometry neighbors arrays runtime",
}
ARRAY_LIBRARIES = {"numba", "numpy", "scipy", "sklearn", "threadpoolctl"}
MAX_FILES_PER_DIRECTORY = 20


def list_imports(directory):
    """Yield the dotted name of each module in a directory, with that of each thing it imports."""
    for path in directory.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", IMPORT_ORDERS)
def test_imports_point_down(package):
    order = ["__init__", *IMPORT_ORDERS[package].split()]
    for names in list_imports(PACKAGE.parent / package.replace(".", "/")):
        if names[1].startswith(f"{package}."):
            importer, imported = (name.removeprefix(f"{package}.").split(".")[0] for name in names)
            assert order.index(imported) >= order.index(importer), names


def test_algorithms_import_only_array_libraries():
    allowed = {"geogroup", *ARRAY_LIBRARIES, *sys.stdlib_module_names}
    for module, imported in list_imports(PACKAGE / "algorithms"):
        assert imported.split(".")[0] in allowed, module


@pytest.mark.parametrize("root", [PACKAGE, Path(__file__).parent], ids=["source", "tests"])
def test_directories_have_few_files(root):
    directory, file_count = Counter(path.parent for path in root.rglob("*.py")).most_common(1)[0]
    assert file_count <= MAX_FILES_PER_DIRECTORY, directory


def test_small_input_imports_no_heavy_library():
    script = """
import sys, geogroup
deaths = geogroup.samples.load("cholera")
deaths.group.dbscan("30 m").hulls(), deaths.group.grid("50 m")
print(sorted({"numba", "sklearn", "scipy", "matplotlib"} & set(sys.modules)))
"""
    assert run_python(script) == "[]"
