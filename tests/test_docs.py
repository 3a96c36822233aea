import doctest
import inspect
import re
import sys
import tomllib
import types
from pathlib import Path

import docstring_parser
import pytest

import grabtorch
from grabtorch.pipeline import builders
from grabtorch.pipeline.config.loading import load_experiment

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(read_code_blocks(page, "python")), {})


@pytest.mark.parametrize(
    "example", read_code_blocks("docs/configs.md", "yaml"), ids=["faces", "classes"]
)
def test_config_examples_load(example, tmp_path):
    (tmp_path / "example.yaml").write_text(example)
    assert len(load_experiment(tmp_path / "example.yaml").methods) == 2


def test_contributing_examples_train_and_load(cli, tmp_path, monkeypatch):
    module = types.ModuleType("contributing_examples")
    exec("\n".join(read_code_blocks("CONTRIBUTING.md", "python")), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(builders.DESCRIPTORS, "pixels", f"{module.__name__}:Pixels")
    monkeypatch.setitem(builders.HEADS, "cosine", f"{module.__name__}:CosineHead")
    (tmp_path / "example.yaml").write_text(*read_code_blocks("CONTRIBUTING.md", "yaml"))
    assert cli("compare", "example.yaml")[0] == 0
    assert cli("train", "example.yaml", "--out", "model.safetensors")[0] == 0
    model = grabtorch.load_model("model.safetensors")
    assert (model.length, type(model.head)) == ((150 // 8) * (130 // 8), module.CosineHead)


def test_contributing_tree_matches_packages_and_import_contract():
    tree, parents, actual = read_code_blocks("CONTRIBUTING.md", "text")[0], [], []
    for indent, name in re.findall(r"^( *)([\w.]+)", tree, re.M):
        parents[len(indent) // 2 :] = [name]
        actual.append(ROOT.joinpath(*parents))
    packages = {path.parent for path in ROOT.glob("grabtorch/**/__init__.py")}
    assert set(actual) == packages | set(ROOT.glob("grabtorch/[!_]*.py"))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    expected = settings["tool"]["importlinter"]["contracts"][0]["layers"][::-1]
    assert [path.stem for path in actual if path.parent == ROOT / "grabtorch"] == expected


def test_source_paths_in_docs_exist():
    pages = [ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    paths = set(re.findall(r"[` ]((?:[a-z_]+/)+[a-z_]+\.pyi?)\b", text))
    assert "pipeline/builders.py" in paths
    assert [
        x for x in paths if not ((ROOT / x).exists() or (ROOT / "grabtorch" / x).exists())
    ] == []


def test_ci_runs_readme_test_command():
    (command,) = (block for block in read_code_blocks("README.md", "sh") if "pytest" in block)
    assert command in (ROOT / ".ci/run").read_text()


def find_documented_callables():
    """Yields `(name, docstring, function)` for each export, and its public methods."""
    for name in grabtorch.__all__:
        value = getattr(grabtorch, name)
        if inspect.isfunction(value):
            yield name, inspect.getdoc(value), value
        elif inspect.isclass(value) and not issubclass(value, Exception):
            yield name, value.__doc__, value
            external_bases = [x for x in value.__mro__ if not x.__module__.startswith("grabtorch.")]
            for member, method in inspect.getmembers(value, inspect.isroutine):
                is_hook = any(hasattr(base, member) for base in external_bases)
                is_public = member == "forward" or not (is_hook or member.startswith("_"))
                if is_public and method.__module__.startswith("grabtorch."):
                    yield f"{name}.{member}", inspect.getdoc(method), method


def find_undocumented_items(docstring, function):
    """Returns the parameters, and `Returns`, that a Google-style docstring lacks."""
    parsed = docstring_parser.parse(docstring or "", docstring_parser.Style.GOOGLE)
    documented = {x.arg_name.lstrip("*") for x in parsed.params if x.description} | {"self"}
    if inspect.isclass(function):
        attributes = docstring_parser.parse_from_object(function).params
        documented |= {x.arg_name for x in attributes if x.description}
    signature = inspect.signature(function)
    missing = [name for name in signature.parameters if name not in documented]
    has_result = not inspect.isclass(function) and signature.return_annotation not in (None, "None")
    return [*missing, "Returns"] if has_result and not parsed.many_returns else missing


def test_undocumented_items_are_detected():
    def scale(images, factor) -> float: ...

    docstring = "Scales.\n\nArgs:\n    images: The input.\n"
    assert find_undocumented_items(docstring, scale) == ["factor", "Returns"]


def test_exports_document_parameters_and_results():
    actual = {
        name: missing
        for name, docstring, function in find_documented_callables()
        if (missing := find_undocumented_items(docstring, function))
    }
    assert actual == {}


def test_operators_have_doctests():
    operators = {
        name: value
        for name in grabtorch.__all__
        if inspect.isfunction(value := getattr(grabtorch, name))
        and value.__module__.split(".")[1] in ("features", "geometry", "face")
        and inspect.signature(value).parameters  # not a constant such as mean_shape()
        and not name.startswith("load_")
    }
    assert {"grab_codes", "rasterize", "align_faces"} <= operators.keys()
    parse_examples = doctest.DocTestParser().get_examples
    actual = [
        name
        for name, operator in operators.items()
        if not any(example.want for example in parse_examples(operator.__doc__ or ""))
    ]
    assert actual == []
