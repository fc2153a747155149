"""Imports point down, and heavy libraries load only when they are used."""

import ast
import graphlib

import pytest

from tests.support import processes

LAYERS = [
    ["backend"],
    ["parameters"],
    ["imaging"],
    ["segments", "neighbors"],
    ["hierarchy"],
    ["regions"],
    ["metrics"],
    ["algorithms"],
    ["chunked", "cluster", "spectral", "matting"],
    ["io"],
    ["estimating", "fitting", "named_dimensions"],
    ["__init__"],
    ["warming"],
    ["torch", "cli", "napari"],
    ["__main__"],
]
HEIGHT = {package: height for height, packages in enumerate(LAYERS) for package in packages}
ONLY_IN = {
    "cupy": {"backend"},
    "cupyx": {"backend"},
    "torch": {"torch"},
    "dask": {"chunked", "cli", "napari"},
    "napari": {"napari"},
    "magicgui": {"napari"},
    "qtpy": {"napari"},
    "typer": {"cli"},
}


def _without_type_only_imports(source):
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    return tree


def violations(package, source):
    """Return the imports that `source` may not make from inside `package`."""
    names = []
    for node in ast.walk(_without_type_only_imports(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]

    def is_allowed(name):
        library, inner, *_ = *name.split("."), "__init__"
        if library != "gpuseg":
            return library and package in ONLY_IN.get(library, {package})
        return inner == package or HEIGHT[inner] < HEIGHT[package]

    return [name for name in names if not is_allowed(name)]


def test_imports_point_down():
    root = processes.ROOT / "gpuseg"
    found = {
        path: violations(
            path.relative_to(root).parts[0].removesuffix(".py"), path.read_text("utf-8")
        )
        for path in root.rglob("*.py")
    }
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from gpuseg import regions",
        "import gpuseg",
        "def f(): import cupy",
        "from ..cli import app",
    ],
)
def test_the_check_sees_an_import_that_points_up(line):
    assert violations("imaging", line)


@pytest.mark.parametrize("folder", ["gpuseg", "datasets", "tests", "training", "benchmarks"])
def test_tests_training_and_benchmarks_share_only_datasets(folder):
    others = {"tests", "training", "benchmarks"} - {folder}
    others |= {"datasets"} if folder == "gpuseg" else set()
    for path in (processes.ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or each.name for each in node.names]
                assert others.isdisjoint(name.partition(".")[0] for name in names), path


def test_no_modules_import_each_other():
    root = processes.ROOT
    paths = {
        ".".join(p.relative_to(root).with_suffix("").parts): p for p in root.glob("gpuseg/**/*.py")
    }
    needs = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(_without_type_only_imports(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names = {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
                needs[module] |= names & paths.keys()
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(paths)
