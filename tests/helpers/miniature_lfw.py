"""A small directory in LFW's layout. Each person is a texture, shifted and with added noise."""

import numpy as np
from PIL import Image

# Dantone's order: left eye (2), mouth corners, lower and upper lip, right eye (2), nose.
POINTS = [
    (35, 45),
    (53, 45),
    (47, 89),
    (82, 89),
    (64, 98),
    (64, 84),
    (75, 44),
    (94, 44),
    (52, 70),
    (76, 70),
]
HEADER = "# title\n# address\n# columns\nmore columns\n# author\n# copyright\n"
PERSON_COUNT, FOLD_COUNT = 6, 3


def write_miniature_lfw(directory, noise=60):
    generator = np.random.default_rng(0)
    rows, groups = [], []
    for group in range(FOLD_COUNT + 2):
        people = [f"Person_{group}{index}" for index in range(PERSON_COUNT)]
        for person in people:
            (directory / "lfw" / person).mkdir(parents=True)
            texture = Image.fromarray(generator.integers(0, 256, (25, 25), np.uint8)).resize(
                (250, 250)
            )
            for number in (1, 2, 3):
                dx, dy = generator.integers(-9, 10, 2)
                pixels = np.roll(texture, (dy, dx), (0, 1)) + generator.normal(0, noise, (250, 250))
                name = f"{person}/{person}_{number:04}.jpg"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / "lfw" / name)
                points = " ".join(f"{x} {y}" for x, y in POINTS)
                rows.append(f"{name} {60 + dx} {68 + dy} 130 130 0 10 {points} \n")
        matched = [f"{person}\t1\t{n}\n" for person in people for n in (2, 3)]
        mismatched = [
            f"{people[i]}\t{n}\t{people[i - n]}\t3\n" for i in range(PERSON_COUNT) for n in (1, 2)
        ]
        groups.append("".join(matched + mismatched))
    (directory / "pairsDevTrain.txt").write_text(f"{2 * PERSON_COUNT}\n{groups[0]}")
    (directory / "pairsDevTest.txt").write_text(f"{2 * PERSON_COUNT}\n{groups[1]}")
    (directory / "pairs.txt").write_text(f"{FOLD_COUNT}\t{2 * PERSON_COUNT}\n{''.join(groups[2:])}")
    (directory / "lfw_ffd_ann.txt").write_text(HEADER + "".join(rows[1:]))  # image 0 is unannotated
