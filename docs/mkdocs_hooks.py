"""MkDocs hooks: pages at their repository paths, a generated API reference, and MathML formulas."""

import html
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
STUB = ROOT / "grabtorch/__init__.pyi"
SOURCE_PATTERNS = (
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "checkpoints/README.md"),
    *("docs/*.md", "docs/*.png", "docs/*.csv", "notebooks/*.ipynb"),
)
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)

logger = logging.getLogger("mkdocs.hooks")
reference_pages: dict[str, str] = {}


def find_result_classes(item: Any) -> Iterator[griffe.Class]:
    """Yields the grabtorch classes that a function, or a class's documented methods, return."""
    for function in item.functions.values() if item.is_class else [item]:
        if not (function.is_function and function.docstring and function.returns):
            continue
        if re.match("_[^_]", function.name) or isinstance(function.returns, str):
            continue
        for name in function.returns.iterate(flat=True):
            if getattr(name, "canonical_path", "").startswith("grabtorch."):
                result = item.modules_collection[name.canonical_path]
                if result.is_class:
                    yield result


def build_reference_pages() -> dict[str, str]:
    """Returns the Markdown for each package with a name in `grabtorch/__init__.pyi`."""
    root: Any = griffe.load("grabtorch", search_paths=[ROOT])
    stub = griffe.visit("grabtorch", STUB, STUB.read_text(encoding="utf-8"))
    exports = [root.modules_collection[path] for path in stub.imports.values()]
    items = list(exports)
    for item in items:  # grows, since the method of a result can return another class
        items += [
            result for result in dict.fromkeys(find_result_classes(item)) if result not in items
        ]

    sections = defaultdict(list)
    for item in sorted(items, key=lambda item: (item not in exports, item.path.lower())):
        label = "" if item in exports else f"\n    options: {{heading: {item.name} (result type)}}"
        sections[item.path.split(".")[1]].append(f"::: {item.path}{label}\n")
    return {
        package: "\n".join([f"# {package}\n", f"{root[package].docstring.value}\n", *entries])
        for package, entries in sorted(sections.items())
    }


def on_config(config: MkDocsConfig) -> None:
    reference_pages.clear()
    reference_pages.update(build_reference_pages())
    (section,) = (x["API reference"] for x in config.nav or [] if "API reference" in x)
    section += [f"docs/reference/{package}.md" for package in reference_pages]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Roots the site at the repository, so that the same relative links work in both."""
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    sources = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, False)
        for pattern in SOURCE_PATTERNS
        for path in sorted(ROOT.glob(pattern))
    ]
    generated = [
        File.generated(config, f"docs/reference/{package}.md", content=content)
        for package, content in reference_pages.items()
    ]
    return Files([*theme_files, *sources, *generated])


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Appends the list of packages to the first page of the reference."""
    if page.file.src_uri != "docs/reference.md":
        return markdown
    rows = (
        f"| [{package}](reference/{package}.md) | {content.splitlines()[2]} |"
        for package, content in reference_pages.items()
    )
    return "\n".join([markdown, "## Packages\n", "| Package | Contents |", "| --- | --- |", *rows])


def on_page_content(content: str, page: Page, **_: Any) -> str:
    """Converts formulas to MathML, which browsers render without a script or a download."""

    def convert_formula(match: re.Match[str]) -> str:
        # latex2mathml does not define \arg.
        latex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", html.unescape(match[2]))
        mathml = convert(latex, display="block" if match[1] == "div" else "inline")
        if unknown := re.findall(r"\\[A-Za-z]+", mathml):
            logger.warning("%s: unsupported LaTeX %s in %r", page.file.src_uri, unknown, latex)
        return mathml

    return FORMULA.sub(convert_formula, content)
