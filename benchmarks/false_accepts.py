"""Measures the decisions of a model on data that neither it nor its calibration has seen.

    python benchmarks/false_accepts.py DATA [MODEL]

DATA has lfw_home, lfw-sex, orl, muct, pointing04 and yale-b. The model must have been trained with
`--hold-out 1`, if on LFW. Prints the rows of docs/results.md, and exits with 1 on a miss.
"""

import csv
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from degradations import SEEN, UNSEEN
from torch import Tensor

import grabtorch
from grabtorch.io.images import ImageSource
from grabtorch.models.calibration import fit_gallery_threshold

MAX_FALSE_ACCEPT_RATE, MAX_STRANGER_RATE, MIN_STUDIO_RATE, MIN_LFW_RATE = 0.02, 0.05, 0.85, 0.6
RESAMPLE_COUNT, GALLERY_COUNT, DEGRADED_PERSON_COUNT = 1000, 200, 60


class Scores(NamedTuple):
    embeddings: Tensor
    matrix: Tensor
    """(N, N), -inf where an image was refused."""
    labels: Tensor


def encode_values(values: Sequence[object]) -> Tensor:
    return torch.from_numpy(np.unique(values, return_inverse=True)[1])


def score_images(
    recognizer: grabtorch.Recognizer, images: Sequence[ImageSource], labels: Tensor
) -> Scores:
    refused = torch.full((recognizer.embedding_length,), math.nan)
    results = recognizer.embed_all(images)
    rows = torch.stack([x.cpu() if isinstance(x, Tensor) else refused for x in results])
    on_device = rows.to(recognizer.device)
    matrix = torch.stack([recognizer.compare(row, on_device).cpu() for row in on_device])
    return Scores(rows, matrix.nan_to_num(-math.inf), labels)


def estimate_rate(scores: Scores, pairs: Tensor) -> tuple[float, str]:
    """Returns the accept rate of the `(N, N)` mask, and its interval from resampling people."""
    people = torch.nn.functional.one_hot(encode_values(scores.labels.tolist())).double()
    accepted, total = (people.T @ x.double() @ people for x in (pairs & (scores.matrix > 0), pairs))
    count, generator = len(total), np.random.default_rng(0)
    draws = torch.tensor(generator.multinomial(count, [1 / count] * count, RESAMPLE_COUNT)).double()

    def sum_resampled(counts: Tensor) -> Tensor:
        between = counts - counts.diag().diag()
        return ((draws @ between) * draws).sum(1) + draws @ counts.diag()

    rates = sum_resampled(accepted) / sum_resampled(total)
    low, high = (100 * rates.nanquantile(torch.tensor([0.025, 0.975]).double())).tolist()
    rate = float(accepted.sum() / total.sum())
    return rate, f"{100 * rate:.2f} ({low:.2f} to {high:.2f})"


def report_pairs(
    name: str,
    scores: Scores,
    min_rate: float = 0.0,
    conditions: Tensor | None = None,
    matched: Tensor | None = None,
) -> bool:
    """Prints one row. Impostor pairs share their condition, and neither image is refused."""
    is_valid, same = scores.matrix.diag().isfinite(), scores.labels[:, None] == scores.labels
    impostors = (~same & is_valid & is_valid[:, None]).triu(1)
    if conditions is not None:
        impostors &= conditions[:, None] == conditions
    false_rate, false_text = estimate_rate(scores, impostors)
    true_rate, true_text = estimate_rate(scores, same.triu(1) if matched is None else matched)
    print(f"| {name} | {int((~is_valid).sum())} of {len(same)} | {false_text} | {true_text} |")
    return not false_rate > MAX_FALSE_ACCEPT_RATE and true_rate >= min_rate


def report_galleries(recognizer: grabtorch.Recognizer, name: str, scores: Scores) -> bool:
    """Prints the strangers named / the enrolled identified, for random galleries of each size."""
    generator, cells, rates = np.random.default_rng(0), [], []
    is_valid, labels = scores.matrix.diag().isfinite(), scores.labels
    people, head = labels[is_valid].unique().numpy(), recognizer.model.get_head()
    for person_count, image_count in ((1, 1), (1, 5), (3, 1), (5, 5), (20, 1), (200, 1)):
        if person_count >= len(people):
            cells.append("")
            continue
        named, identified = [], []
        for _ in range(GALLERY_COUNT if person_count < 20 else GALLERY_COUNT // 10):
            enrolled = torch.from_numpy(generator.choice(people, person_count, False))
            runs = [
                generator.permutation(np.flatnonzero(is_valid & (labels == x))) for x in enrolled
            ]
            rows = torch.from_numpy(
                np.concatenate([x[: max(min(image_count, len(x) - 1), 1)] for x in runs])
            )
            embeddings = scores.embeddings[rows].to(recognizer.device)
            threshold = fit_gallery_threshold(head, embeddings, labels[rows])
            best, columns = scores.matrix[:, rows].max(1)
            is_enrolled, is_named = torch.isin(labels, enrolled), best > threshold
            named.append(is_named[is_valid & ~is_enrolled])
            is_probe = is_enrolled.index_fill(0, rows, False)
            identified.append((is_named & (labels[rows][columns] == labels))[is_probe])
        rates.append(float(torch.cat(named).double().mean()))
        cells.append(f"{100 * rates[-1]:.1f} / {100 * torch.cat(identified).double().mean():.0f}")
    print(f"| {name} | {' | '.join(cells)} |")
    return max(rates) <= MAX_STRANGER_RATE


def list_studios(data: Path) -> Iterator[tuple[str, list[Path], Callable[[Path], str], str, float]]:
    """Yields each set's name, files, person of a file, pattern of a condition, and target."""

    def get_directory(file: Path) -> str:
        return file.parent.name

    def get_light_angle(file: Path) -> float:
        azimuth, elevation = (math.radians(int(x)) for x in (file.name[12:16], file.name[17:20]))
        return math.degrees(math.acos(math.cos(azimuth) * math.cos(elevation)))

    yield "ORL", sorted(data.glob("orl/*/*.pgm")), get_directory, "", MIN_STUDIO_RATE
    muct = [x for x in sorted(data.glob("muct/**/i????a-*.jpg")) if x.name[1:4] != "248"]  # a twin
    yield "MUCT, frontal camera", muct, lambda x: x.name[1:4], r"(?<=i\d{3}).", MIN_STUDIO_RATE
    pointing, pan = sorted(data.glob("pointing04/*/*.jpg")), r"[+-]\d+\."
    frontal = [x for x in pointing if re.search(r"[+-](0|15)\.", x.name)]
    yield "Pointing'04, within 15°", frontal, get_directory, pan, MIN_STUDIO_RATE
    yield "Pointing'04, all poses", pointing, get_directory, pan, 0
    yale = sorted(data.glob("yale-b/**/*.jpg"))
    lit = [x for x in yale if get_light_angle(x) <= 25.5]
    yield "Yale B, light within 25°", lit, lambda x: x.name[:7], "_.*", MIN_STUDIO_RATE
    yield "Yale B, all lights", yale, lambda x: x.name[:7], "_.*", 0


def main() -> None:
    data, recognizer = Path(sys.argv[1]), grabtorch.Recognizer(*sys.argv[2:])
    passed, galleries = [], {}
    print("| Images | Refused | False accepts % | True accepts % |\n| --- | --- | --- | --- |")
    for name, files, get_person, pattern, min_rate in list_studios(data):
        galleries[name] = score_images(recognizer, files, encode_values([*map(get_person, files)]))
        conditions = encode_values([re.findall(pattern, file.name)[0] for file in files])
        passed.append(report_pairs(name, galleries[name], min_rate, conditions))
    faces = grabtorch.RenderedFaces(60, 3, yaw=10, light=20)
    rendered = score_images(recognizer, [x for x, *_ in faces], torch.arange(len(faces)) // 3)
    passed.append(report_pairs("Rendered faces", rendered))

    lfw = grabtorch.load_lfw(data / "lfw_home")
    indices, pairs = lfw.folds[-1].reindex()
    images, labels = [lfw[index][0] for index in indices.tolist()], lfw.labels[indices]
    galleries["LFW, tenth fold"] = scores = score_images(recognizer, images, labels)
    matched = torch.zeros_like(scores.matrix, dtype=torch.bool)
    matched[tuple(pairs.photos[pairs.same].T)] = True
    passed.append(report_pairs("LFW, tenth fold", scores, MIN_LFW_RATE, matched=matched))
    with (data / "lfw-sex/people.csv").open() as file:
        sexes = {row["name"]: row["sex"] for row in csv.DictReader(file)}
    for sex in ("female", "male"):
        rows = torch.tensor([sexes[lfw.names[x].split("/")[0]] == sex for x in indices.tolist()])
        subset = Scores(scores.embeddings[rows], scores.matrix[rows][:, rows], labels[rows])
        passed.append(report_pairs(f"Of those, {sex}", subset, matched=matched[rows][:, rows]))

    by_person = {int(labels[pair[0]]): pair for pair in pairs.photos[pairs.same].tolist()}
    rows = torch.tensor([*by_person.values()][:DEGRADED_PERSON_COUNT]).flatten()
    for name, degrade in (SEEN | UNSEEN).items():
        arrays = [degrade(images[row].numpy()).round().clip(0, 255) for row in rows]
        degraded = [torch.from_numpy(array.astype(np.uint8)) for array in arrays]
        passed.append(report_pairs(name, score_images(recognizer, degraded, labels[rows])))
    for bits in (10, 12):
        deep = [
            (images[row].float() * (2**bits - 1) / 255).round().to(torch.uint16) for row in rows
        ]
        actual = score_images(recognizer, deep, labels[rows]).matrix > 0
        changed = (actual != (scores.matrix[rows][:, rows] > 0)).triu(1)
        print(
            f"{bits} bits in 16: {int(changed.sum())} of {math.comb(len(rows), 2)} decisions change"
        )
    passed += [report_galleries(recognizer, *item) for item in galleries.items()]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
