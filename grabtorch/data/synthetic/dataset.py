"""A seeded data set of rendered faces, with controlled pose and exact points."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from grabtorch.data.dataset import Dataset, FaceAnnotations
from grabtorch.data.folds import DEVELOPMENT_GROUP_COUNT, build_regular_splits
from grabtorch.data.synthetic import renderer
from grabtorch.data.synthetic.albedo import sample_uniform
from grabtorch.data.synthetic.renderer import Person, View
from grabtorch.face.points import FACE_POINTS

MAX_IMAGE_COUNT = 100_000
_ANGLE_LIMITS = {"yaw": 75, "pitch": 45, "roll": 180, "light": 90}
_LIMITS = _ANGLE_LIMITS | {"blur": 20, "noise": 1, "expression": 3}


def _create_generator(*keys: int) -> Generator:
    return Generator().manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


@functools.lru_cache(16)
def _get_cached_person(seed: int, index: int) -> Person:
    return renderer.generate_person(_create_generator(seed, 0, index))


@dataclass(frozen=True)
class RenderedFaces(torch.utils.data.Dataset[tuple[Tensor, Tensor, int]]):
    """Synthetic people, each with their own head shape and albedo. Needs no files.

    An item is a `(176, 176)` uint8 image, its `(10, 2)` `FACE_POINTS` and the person's label.

    Args:
        people: The number of people.
        photos_each: The number of images of each.
        yaw: Each image's yaw is uniform within ± this many degrees; at most 75.
        pitch: Likewise; at most 45.
        roll: Likewise; at most 180.
        light: Likewise for the light's azimuth, and half of it for its elevation; at most 90.
        blur: The largest standard deviation of the Gaussian blur, in pixels; at most 20.
        noise: The largest standard deviation of the noise, as a fraction of white.
        expression: The strength of random expressions, from 0 to 3.
        seed: Determines the people and the images.

    Raises:
        ValueError: If a value is negative or above its limit, or there are over 100,000 images.

    Examples:
        >>> image, points, label = RenderedFaces(people=2, photos_each=3)[4]
        >>> image.shape, points.shape, label
        (torch.Size([176, 176]), torch.Size([10, 2]), 1)
    """

    people: int = 360
    photos_each: int = 4
    yaw: float = 35.0
    pitch: float = 15.0
    roll: float = 10.0
    light: float = 60.0
    blur: float = 1.5
    noise: float = 0.03
    expression: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        image_count = self.people * self.photos_each  # `len` would overflow
        if min(self.people, self.photos_each) < 1 or image_count > MAX_IMAGE_COUNT or self.seed < 0:
            raise ValueError(
                f"there must be 1 to {MAX_IMAGE_COUNT:,} images and no negative seed, got {self}"
            )
        for name, limit in _LIMITS.items():
            if not 0 <= getattr(self, name) <= limit:
                raise ValueError(f"{name} must be from 0 to {limit}, got {getattr(self, name)}")

    def __len__(self) -> int:
        return self.people * self.photos_each

    def view(self, index: int) -> View:
        """Looks up the conditions of an image.

        Args:
            index: The item's index.

        Returns:
            Its pose, light, blur, noise and expression strength.
        """
        generator = _create_generator(self.seed, 1, index)
        limits = (self.yaw, self.pitch, self.roll, self.light, self.light / 2)
        angles = [sample_uniform(generator, -limit, limit) for limit in limits]
        blur, noise = (sample_uniform(generator, 0, limit) for limit in (self.blur, self.noise))
        return View._make([*angles, blur, noise, self.expression])

    def render(
        self, person: int, view: View, shot: int = 0, *, dense: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Renders a person under given conditions.

        Args:
            person: The person's label.
            view: The conditions.
            shot: The seed of the expression, the background and the noise.
            dense: Return the 68 `LANDMARKS` instead of the 10 `FACE_POINTS`.

        Returns:
            The `(176, 176)` uint8 image, and its `(10, 2)` or `(68, 2)` points.
        """
        subject = _get_cached_person(self.seed, person)
        generator = _create_generator(self.seed, 2, shot)
        vertices, points = renderer.pose_person(subject, view, generator)
        image = renderer.render_image(subject, vertices, view, generator)
        return image, points if dense else points[: len(FACE_POINTS)]

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        index = range(len(self))[index]
        person = index // self.photos_each
        return *self.render(person, self.view(index), index), person


def render_dataset(faces: RenderedFaces, fold_count: int, indices: Iterable[int]) -> Dataset:
    """Renders and pairs every image. `indices` is `range(len(faces))`, with any progress bar."""
    size, group_count = faces.photos_each, fold_count + DEVELOPMENT_GROUP_COUNT
    if fold_count < 2 or size < 2 or faces.people < 2 * group_count:
        raise ValueError(
            "rendered pairs need folds >= 2, photos_each >= 2 and people >= 2 * (folds + 2), "
            f"got folds={fold_count}, photos_each={size} and people={faces.people}"
        )
    views = [faces.view(index) for index in range(len(faces))]
    rendered = (faces.render(index // size, views[index], index, dense=True) for index in indices)
    images, points = zip(*rendered, strict=True)
    return Dataset(
        "rendered",
        "Rendered faces, not photos of people",
        [f"person{index // size}/{index % size}" for index in range(len(faces))],
        images,
        torch.arange(len(faces)) // size,
        build_regular_splits(faces.people, size, fold_count),
        FaceAnnotations(torch.stack(points), yaws=torch.tensor([view.yaw for view in views])),
    )
