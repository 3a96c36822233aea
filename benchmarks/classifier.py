"""`GRABClassifier` against OpenCV's `LBPHFaceRecognizer`, both with their defaults.

Usage: python benchmarks/classifier.py [--only accuracy|speed]

It reads `orl` and `yale-b` in `$GRABTORCH_DATA`, needs OpenCV's contrib build, and fails if
`GRABClassifier` is less accurate on a probe set or under 10 times as fast on one thread. The
time of predicting one image in each call is printed too, and has no target.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from harness import time_interleaved
from threadpoolctl import threadpool_limits

from grabtorch import GRABClassifier, load_people
from grabtorch.experiments.identification import sample_galleries
from grabtorch.experiments.statistics import compute_binomial_mean_and_sem, compute_mean_and_sem

MIN_SPEEDUP = 10
YALE_SUBSET_ANGLES = (12, 25, 52, 77)
TIMED_PROBE_COUNT = 40

Split = tuple[np.ndarray, np.ndarray]
Task = tuple[str, np.ndarray, np.ndarray, list[Split]]


def find_yale_subset(name: str) -> int:
    """Returns 1 to 5, by the light's angle from the camera axis."""
    azimuth, elevation = np.radians([*map(int, re.search(r"A([+-]\d+)E([+-]\d+)", name).groups())])
    angle = np.degrees(np.arccos(np.cos(azimuth) * np.cos(elevation)))
    return 1 + int(np.searchsorted(YALE_SUBSET_ANGLES, angle - 1e-6))


def list_tasks(directory: Path) -> Iterator[Task]:
    orl, yale = (load_people(directory / name) for name in ("orl", "yale-b"))
    images, labels = orl.read(range(len(orl))).numpy(), orl.labels.numpy()
    for count in (5, 1):
        splits = [(a.numpy(), b.numpy()) for a, b in sample_galleries(orl.labels, count, 10, 0)]
        yield f"ORL, {count} enrolled, 10 random splits", images, labels, splits
    images, labels = yale.read(range(len(yale))).numpy(), yale.labels.numpy()
    subsets = np.array([*map(find_yale_subset, yale.names)])
    galleries = {"subset 1": subsets == 1, "1 image": ["A+000E+00" in x for x in yale.names]}
    for name, is_enrolled in galleries.items():
        for subset in range(2, 6):
            split = np.flatnonzero(is_enrolled), np.flatnonzero(subsets == subset)
            yield f"Yale B, {name} enrolled, subset {subset}", images, labels, [split]


def train_lbph(images: list[np.ndarray], labels: np.ndarray) -> "cv2.face.LBPHFaceRecognizer":
    recognizer = cv2.face.LBPHFaceRecognizer_create()
    recognizer.train(images, labels)
    return recognizer


def measure_accuracy(
    name: str, images: np.ndarray, labels: np.ndarray, splits: list[Split]
) -> bool:
    outcomes: dict[str, list[np.ndarray]] = {"LBPH": [], "GRAB": []}
    for gallery, probes in splits:
        lbph = train_lbph(list(images[gallery]), labels[gallery])
        outcomes["LBPH"].append(labels[probes] == [lbph.predict(x)[0] for x in images[probes]])
        classifier = GRABClassifier().fit(images[gallery], labels[gallery])
        outcomes["GRAB"].append(labels[probes] == classifier.predict(images[probes]))
    results = {
        key: compute_mean_and_sem(np.mean(x, 1)) if x[1:] else compute_binomial_mean_and_sem(x[0])
        for key, x in outcomes.items()
    }
    print(name, *(f"{k} {100 * x:.2f} ± {100 * sem:.2f}%" for k, (x, sem) in results.items()))
    return results["GRAB"][0] >= results["LBPH"][0]


def measure_speed(name: str, images: np.ndarray, labels: np.ndarray, splits: list[Split]) -> bool:
    gallery, probes = (list(images[indices]) for indices in splits[0])
    labels, probes = labels[splits[0][0]], probes[:TIMED_PROBE_COUNT]
    lbph, classifier = train_lbph(gallery, labels), GRABClassifier().fit(gallery, labels)
    calls = {
        "LBPH train": lambda: train_lbph(gallery, labels),
        "LBPH predict": lambda: [lbph.predict(x) for x in probes],
        "GRAB train": lambda: GRABClassifier().fit(gallery, labels),
        "GRAB predict": lambda: classifier.predict(probes),
        "GRAB predict, one image a call": lambda: [classifier.predict([x]) for x in probes],
    }
    seconds, speedups = time_interleaved(calls, round_count=3), []
    for key in list(calls)[2:]:
        step, count = ("train", len(gallery)) if "train" in key else ("predict", len(probes))
        ours, baseline = (1e6 * seconds[x] / count for x in (key, f"LBPH {step}"))
        speedups.append(baseline / ours)
        print(f"{name}: {key} {ours:.0f} µs, LBPH {baseline:.0f} µs, {speedups[-1]:.1f}×")
    return min(speedups[:2]) >= MIN_SPEEDUP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("accuracy", "speed"))
    only, tasks = parser.parse_args().only, list(list_tasks(Path(os.environ["GRABTORCH_DATA"])))
    cv2.setNumThreads(1)
    missed = [] if only == "speed" else [x[0] for x in tasks if not measure_accuracy(*x)]
    with threadpool_limits(1):
        timed_tasks = [] if only == "accuracy" else [tasks[0], tasks[2]]
        missed += [f"speed on {x[0]}" for x in timed_tasks if not measure_speed(*x)]
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
