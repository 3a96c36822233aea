"""A data set defined by a CSV file of pairs."""

from pathlib import Path, PurePosixPath

import numpy as np
import torch

from grabtorch.data.dataset import Dataset, Splits
from grabtorch.data.pair_folds import assign_folds, label_components
from grabtorch.data.pair_table import PairRow, read_pair_rows
from grabtorch.data.pairs import Pairs
from grabtorch.io.delimited import name_file_in_errors


def load_pairs(path: str | Path, folds: int = 10, seed: int = 0) -> Dataset:
    """Opens a CSV file with rows of `first image, second image, same`.

    A header may add a `fold` column, and `person1` and `person2` columns. Without the latter, an
    image's label is its directory if that agrees with every pair, and otherwise its connected
    component under the matched pairs. Each row is in exactly one fold. Folds may share labels:
    `get_training_set([fold]).pairs` are the pairs that share none with a fold.

    Args:
        path: The file. Image paths are relative to it.
        folds: The number of folds, unless the file has a `fold` column. With few labels there may
            be fewer.
        seed: Determines the folds.

    Returns:
        A data set like that of `load_lfw`, without points and without `development` pairs.

    Raises:
        ValueError: If a row is invalid or contradicts other rows, or `folds` is less than 2.
        FileNotFoundError: If an image does not exist.
    """
    if folds < 2:
        raise ValueError(f"folds must be at least 2, got {folds}")
    path = Path(path).expanduser()
    with name_file_in_errors(path):
        return _build_dataset(path, read_pair_rows(path), folds, seed)


def _build_dataset(path: Path, rows: list[PairRow], folds: int, seed: int) -> Dataset:
    names = sorted({name for row in rows for name in row.names})
    indices = {name: index for index, name in enumerate(names)}
    pair_indices = torch.tensor([[indices[name] for name in row.names] for row in rows])
    pairs = Pairs(pair_indices, torch.tensor([row.same for row in rows]))
    label_array, label_source = _infer_labels(path, rows, names, pairs)
    labels = torch.from_numpy(label_array).long()

    if rows[0].fold:
        values = sorted({row.fold for row in rows}, key=lambda value: (len(value), value))
        fold_by_value = {value: index for index, value in enumerate(values)}
        fold_indices = torch.tensor([fold_by_value[row.fold] for row in rows])
    else:
        fold_indices = torch.from_numpy(assign_folds(pairs, labels, folds, seed))
    count = int(fold_indices.max()) + 1
    description = (
        f"all {len(pairs):,} listed pairs ({int(pairs.same.sum()):,} matched) in "
        f"{'its own ' if rows[0].fold else ''}{count} fold{'s' * (count > 1)}"
    )
    separation = (
        f"training and test pairs share no person, as given by {label_source}"
        if label_source
        else "training and test pairs share no image file, but identities are unknown, so one "
        "person may be in both and raise the accuracy"
    )
    splits = Splits(
        description,
        development=(),
        folds=[pairs[fold_indices == index] for index in range(count)],
        fold_indices=torch.full_like(labels, -1),
        separation=separation,
    )
    return Dataset(
        f"pairs/{path.name}",
        f"Pairs in {path.name}",
        names,
        [path.parent / name for name in names],
        labels,
        splits,
        directory=path.parent,
        has_identities=bool(label_source),
    )


def _infer_labels(
    path: Path, rows: list[PairRow], names: list[str], pairs: Pairs
) -> tuple[np.ndarray, str]:
    """Returns each image's label, and the source of the identities if all of them are known."""
    indices, same = pairs.photos.numpy(), pairs.same.numpy()
    components = label_components(len(names), indices[same])
    people: dict[int, tuple[str, int]] = {}
    for row, pair in zip(rows, components[indices].tolist(), strict=True):
        for name, person, component in zip(row.names, row.people, pair, strict=True):
            if person and people.setdefault(component, (person, row.line))[0] != person:
                other, line = people[component]
                raise ValueError(
                    f"{path}, line {row.line}: {name} is given as person {person!r}, but line "
                    f"{line} gives it, or an image that matched pairs link to it, as {other!r}"
                )
    keys = [f"person {people[x][0]}" if x in people else f"component {x}" for x in components]
    labels = np.unique(keys, return_inverse=True)[1]
    for row, (first, second) in zip(rows, labels[indices].tolist(), strict=True):
        if first == second and not row.same:
            raise ValueError(
                f"{path}, line {row.line}: {' and '.join(row.names)} are a mismatched pair, "
                f"but matched pairs {'or person columns ' if people else ''}link them"
            )
    if len(people) == components.max() + 1:
        return labels, "the file's person columns"
    directories = np.unique([str(PurePosixPath(x).parent) for x in names], return_inverse=True)[1]
    splits_a_label = len(set(zip(labels, directories, strict=True))) > labels.max() + 1
    if not splits_a_label and (np.equal(*directories[indices].T) == same).all():
        return directories, "the images' directories"
    return labels, ""
