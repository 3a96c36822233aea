"""The fixed gallery and probe sets of an identification, from glob patterns and list files."""

import fnmatch
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from grabtorch.data.dataset import Dataset
from grabtorch.io.delimited import NameIndex
from grabtorch.pipeline.config.schema import LIST_SUFFIXES, Identification, ImageList


def _read_list(path: Path) -> Iterator[tuple[str, str]]:
    """Yields the location and the text of each entry of a list file."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    entries = [(number, line.strip(' \t,;"')) for number, line in enumerate(lines, 1)]
    if not (entries := [x for x in entries if x[1] and not x[1].startswith("#")]):
        raise ValueError(f"{path} lists no images")
    yield from ((f"{path}, line {number}", text) for number, text in entries)


def _match_entry(entry: str, name_index: NameIndex) -> list[int]:
    """Returns the image that `entry` names, or those whose path or its end matches it as a glob."""
    if not re.search(r"[*?]", entry) and (index := name_index.find_index(entry)) is not None:
        return [index]
    glob = fnmatch.translate(entry.replace("\\", "/").removeprefix("./"))
    pattern = re.compile(f"(?:.*/)?{glob}", re.IGNORECASE)
    return [index for index, name in enumerate(name_index.names) if pattern.match(name)]


def _find_listed(key: str, entries: ImageList, name_index: NameIndex) -> Tensor:
    indices: set[int] = set()
    for entry in [entries] if isinstance(entries, str) else entries:
        is_file = entry.lower().endswith(LIST_SUFFIXES)
        items = list(_read_list(Path(entry))) if is_file else [(key, entry)]
        for position, (location, text) in enumerate(items):
            try:
                matches = _match_entry(text, name_index)
                if not matches and is_file:  # a table, whose other columns are ignored
                    matches = _match_entry(re.split('"?[\t,;]', text)[0], name_index)
            except ValueError as error:
                raise ValueError(f"{location}: {error}") from error
            is_title = position == 0 and len(items) > 1 and not re.search(r"[./\\*]|\d$", text)
            if not (matches or is_title):
                raise FileNotFoundError(f"{location}: no image matches {text}")
            indices.update(matches)
    return torch.tensor(sorted(indices))


def find_fixed_split(
    dataset: Dataset, settings: Identification
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the indices of the gallery, and of each probe set by its name, which may be empty."""
    assert settings.gallery is not None
    name_index, labels = NameIndex(dataset.names), dataset.labels
    gallery = _find_listed("identification.gallery", settings.gallery, name_index)
    if (count := len(labels[gallery].unique())) < 2:
        raise ValueError(f"identification.gallery must have at least 2 labels, got {count}")
    if settings.probes is None:
        probe_sets = {"": torch.ones(len(dataset)).index_fill(0, gallery, 0).nonzero()[:, 0]}
    else:
        lists = settings.probes if isinstance(settings.probes, dict) else {"": settings.probes}
        probe_sets = {
            name: _find_listed(f"identification.probes.{name}".rstrip("."), entries, name_index)
            for name, entries in lists.items()
        }
    if not len(probes := torch.cat([*probe_sets.values()])):
        raise ValueError("identification.gallery has every image, which leaves no probes")
    for cause, is_invalid in (
        ("is also in the gallery", torch.isin(probes, gallery)),
        ("has no image of its label in the gallery", ~torch.isin(labels[probes], labels[gallery])),
    ):
        if is_invalid.any():
            raise ValueError(
                f"identification: probe {dataset.names[probes[is_invalid][0]]} {cause}"
            )
    return gallery, probe_sets


def select_listed_images(dataset: Dataset, settings: Identification) -> Dataset:
    """Returns only the gallery and the probes, so that no other image is read or fitted on."""
    gallery, probe_sets = find_fixed_split(dataset, settings)
    return dataset.select(torch.cat([gallery, *probe_sets.values()]).unique())
