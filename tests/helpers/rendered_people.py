"""A directory of rendered people, some of whose names need escaping."""

import functools

from PIL import Image

from grabtorch import RenderedFaces

PEOPLE = ["=cmd()", "<img src=x>", "Zoë B", *(f"p{number}" for number in range(9))]


@functools.cache
def _render_images():
    faces = RenderedFaces(len(PEOPLE), 3, yaw=8, pitch=5, light=20, blur=0.8, noise=0.01)
    return [Image.fromarray(image.numpy()) for image, _, _ in faces]


def write_people(directory):
    """Writes three images of different sizes for each person, and returns `directory`."""
    for index, image in enumerate(_render_images()):
        path = directory / PEOPLE[index // 3] / f"{index % 3}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.resize((176 + 40 * (index % 3),) * 2).save(path, compress_level=0)
    return directory


def assert_disjoint_folds(dataset):
    """Checks `same` against the directory names, and that each person is in exactly one group."""
    people, seen = [name.split("/")[0] for name in dataset.names], set()
    for group in (*dataset.development, *dataset.folds):
        names = [(people[first], people[second]) for first, second in group.photos.tolist()]
        assert [first == second for first, second in names] == group.same.tolist()
        members = {name for pair in names for name in pair}
        assert not seen & members
        seen |= members
    assert seen == set(PEOPLE)
