"""Lookup of the shipped configs and checkpoints."""

from pathlib import Path


def find_file(name: str | Path, kind: str, suffix: str) -> Path:
    """Returns `name` if it is a file, else the shipped file of that name in directory `kind`."""
    path = Path(name)
    if path.is_file():
        return path
    package = Path(__file__).parents[1]
    # A wheel has the directory inside the package, and a checkout beside it.
    directory = package / kind if (package / kind).is_dir() else package.parent / kind
    shipped = {file.stem: file for file in sorted(directory.glob(f"*{suffix}"))}
    if path.parent in (Path(), Path(kind)) and path.name.removesuffix(suffix) in shipped:
        return shipped[path.name.removesuffix(suffix)]
    raise FileNotFoundError(f"no such file: {name}. The shipped {kind} are: {', '.join(shipped)}")
