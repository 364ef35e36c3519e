"""The examples, links and generated pages of the documentation."""

import doctest
import json
import pydoc
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pyogrio
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import geogroup

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text("utf-8")
]
OBJECTS_WITH_EXAMPLES = [
    geogroup.dbscan,
    geogroup.hdbscan,
    geogroup.kmeans,
    geogroup.hierarchical,
    geogroup.build_regions,
    geogroup.thin_features,
    geogroup.by,
    geogroup.hulls,
    geogroup.grid,
    geogroup.cells,
    geogroup.distances,
    geogroup.diffusion_map,
    geogroup.k_distances,
    geogroup.sweep,
    geogroup.scan_clusters,
    geogroup.find_hotspots,
    geogroup.estimate_density,
    geogroup.count_in_polygons,
    geogroup.compare_grids,
    geogroup.to_geopackage,
    geogroup.samples,
]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize(
    "documented_object", OBJECTS_WITH_EXAMPLES, ids=lambda value: value.__name__
)
def test_docstring_examples_pass(documented_object):
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(documented_object, globs={"geogroup": geogroup}):
        runner.run(examples)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    shell = InteractiveShell.instance(
        ipython_dir=str(tmp_path), config=Config(HistoryManager={"enabled": False})
    )
    yield shell
    shell.reset()
    plt.close("all")


@pytest.mark.parametrize("name", ["hot_spots", "territories", "attributes"])
def test_notebook_runs_and_plots(name, shell):
    cells = json.loads((ROOT / "examples" / f"{name}.ipynb").read_text("utf-8"))["cells"]
    for cell in cells:
        if cell["cell_type"] == "code":
            shell.run_cell("".join(cell["source"])).raise_error()
    assert plt.get_fignums()


def test_ipython_completes_methods_and_parameters(shell):
    shell.run_cell("import geogroup; deaths = geogroup.samples.load('cholera')")
    for prefix, expected in (
        ("deaths.group.db", "dbscan"),
        ("deaths.group.dbscan(min_s", "min_samples="),
    ):
        with provisionalcompleter():
            completions = shell.Completer.completions(prefix, len(prefix))
            actual = [completion.text.lstrip(".") for completion in completions]
        assert expected in actual
    help_text = pydoc.render_doc(shell.user_ns["deaths"].group.dbscan)
    assert "min_samples: float | None = None" in help_text


def test_api_page_matches_docstrings():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["build_api_page"]()
    assert page == (ROOT / "docs" / "api.md").read_text("utf-8"), "run docs/make_api.py"


def test_relative_link_targets_exist():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_quickstart_runs_twice(capsys):
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert "clusters" in capsys.readouterr().out
    assert set(pyogrio.list_layers("cholera.gpkg")[:, 0]) > {"points", "hulls", "centers", "grid"}
    assert Path("cholera.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", geogroup.samples.names())
def test_samples_match_their_description(name):
    sample = geogroup.samples.load(name.upper())
    row = f"| `{name}` | {len(sample):,} | {sample.crs.to_string()} |"
    assert row in (ROOT / "sample_layers" / "README.md").read_text("utf-8")
    info = pyogrio.read_info(ROOT / "sample_layers" / f"{name}.gpkg")
    assert re.search("BSD-3-Clause|CC BY 4.0", info["layer_metadata"]["DESCRIPTION"])


def test_unknown_sample_error_lists_valid_names():
    with pytest.raises(geogroup.InputError, match="'cholera', 'cities'"):
        geogroup.samples.load("../other")
