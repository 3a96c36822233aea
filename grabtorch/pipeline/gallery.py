"""The enrolled people of open-set identification."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from grabtorch._core.text import escape_text
from grabtorch.data.image_directory import find_labelled_images
from grabtorch.io.images import ImageSource
from grabtorch.io.weights import load_weights, save_weights
from grabtorch.models.calibration import fit_gallery_threshold, predict_matches
from grabtorch.models.gallery import compute_label_scores, group_duplicates

if TYPE_CHECKING:
    from grabtorch.pipeline.recognition import Recognizer

Images = ImageSource | Sequence[ImageSource]
People = str | Path | Mapping[str, Images]


class Ranking(NamedTuple):
    """The result of identification.

    Attributes:
        person: The best match, or None if no score exceeds the threshold.
        candidates: Every enrolled person and their score, highest first.
    """

    person: str | None
    candidates: list[tuple[str, float]]


class _Entry(NamedTuple):
    person: str
    source: str
    embedding: Tensor


class _Index(NamedTuple):
    people: list[str]
    labels: Tensor
    embeddings: Tensor
    threshold: float
    conflicts: list[str]


def _list_images(images: Images) -> list[ImageSource]:
    if isinstance(images, list | tuple):
        return list(images)
    shape = list(getattr(images, "shape", ()))
    is_batch = len(shape) == 4 or (len(shape) == 3 and shape[0] != 3 and shape[2] > 4)
    if len(shape) == 3 and shape[0] == 3:
        raise ValueError(
            f"images of shape {tuple(shape)} may be three images or one in colour: "
            "pass list(images) or [images]"
        )
    return list(images) if is_batch else [images]  # type: ignore[arg-type, list-item]


class Gallery:
    """Enrolled people. Each one's score is that of their most similar image.

    An image that is enrolled under several names matches nobody, and is listed in `failures`.

    Args:
        recognizer: Embeds and compares the images.
        people: A directory with a subdirectory, or one image, named after each person; or a
            mapping from each name to images, as for `add`. None starts an empty gallery.
        landmarks: `(N, 68, 2)` known points of all images, in order. A directory's are sorted.
        false_accept_rate: The rate at which someone who is not enrolled may be given a name.
            None is 0.02, or for a model with no calibration, even odds.

    Raises:
        ValueError: If the model has no head, or no image of `people` can be enrolled.
        FileNotFoundError: If `people` is a path, but not a directory with images.

    Examples:
        >>> from grabtorch import FaceFinder, Recognizer, RenderedFaces
        >>> faces = RenderedFaces(people=2, photos_each=2, yaw=5, pitch=5, light=10)
        >>> gallery = Gallery(Recognizer(finder=FaceFinder("none")), {"first": faces[0][0]})
        >>> gallery.add("second", faces[2][0])
        >>> gallery.identify(faces[3][0]).candidates[0][0]
        'second'
    """

    def __init__(
        self,
        recognizer: "Recognizer",
        people: People | None = None,
        landmarks: Tensor | None = None,
        *,
        false_accept_rate: float | None = None,
    ) -> None:
        self.recognizer, self._head = recognizer, recognizer.model.get_head()
        self._threshold: float | None = None
        self._entries: list[_Entry] = []
        self._errors: list[str] = []
        self._index: _Index | None = None
        self.false_accept_rate = false_accept_rate
        if people is None:
            return
        if isinstance(people, Mapping):
            items = [(name, x) for name, images in people.items() for x in _list_images(images)]
        else:
            if not (directory := Path(people).expanduser()).is_dir():
                raise FileNotFoundError(f"no such directory: {directory}")
            paths, names = find_labelled_images(directory)
            items = [(name, directory / path) for name, path in zip(names, paths, strict=True)]
        self._entries, errors = self._embed_items(items, landmarks)
        self._errors = list(map(str, errors))
        if errors and not self._entries:
            raise ValueError("\n".join(self._errors))

    def _embed_items(
        self, items: list[tuple[str, ImageSource]], landmarks: Tensor | None
    ) -> tuple[list[_Entry], list[ValueError]]:
        if invalid := [name for name, _ in items if not isinstance(name, str)]:
            raise TypeError(f"a person's name must be a string, got {invalid[0]!r}")
        entries, errors = [], []
        results = self.recognizer.embed_all([image for _, image in items], landmarks)
        for (person, image), result in zip(items, results, strict=True):
            is_file = isinstance(image, str | Path)
            if isinstance(result, Tensor):
                entries.append(_Entry(person, str(image) if is_file else "an array", result))
            else:
                errors.append(result if is_file else type(result)(f"{person!r}: {result}"))
        return entries, errors

    def _get_index(self) -> _Index:
        if self._index is None:
            self._index = self._build_index()
        return self._index

    def _build_index(self) -> _Index:
        if not self._entries:
            return _Index([], torch.empty(0), torch.empty(0), 0.0, [])
        names = [entry.person for entry in self._entries]
        embeddings = torch.stack([entry.embedding for entry in self._entries])
        groups = group_duplicates(embeddings)
        distinct, usable, conflicts = [group[0] for group in groups], [], []
        for group in groups:
            if len({names[index] for index in group}) == 1:
                usable.append(group[0])
                continue
            copies = ", ".join(f"{names[x]!r} ({self._entries[x].source})" for x in group)
            conflicts.append(escape_text(f"a duplicate image is ignored under each of {copies}"))

        def encode_labels(indices: list[int]) -> tuple[list[str], Tensor]:
            labels = {name: n for n, name in enumerate(sorted({names[x] for x in indices}))}
            return list(labels), torch.tensor([labels[names[x]] for x in indices])

        # A duplicate counts once here, so that it does not change the other people's results.
        labels = encode_labels(distinct)[1]
        threshold = fit_gallery_threshold(self._head, embeddings[distinct], labels, self._rate)
        return _Index(*encode_labels(usable), embeddings[usable], threshold, conflicts)

    @property
    def people(self) -> list[str]:
        """The sorted names that can be matched."""
        return self._get_index().people

    @property
    def failures(self) -> list[str]:
        """One message for each image that could not be enrolled, and for each duplicate."""
        return self._errors + self._get_index().conflicts

    @property
    def threshold(self) -> float:
        """The score that a match must exceed. It follows the gallery's size, unless it is set."""
        return self._get_index().threshold if self._threshold is None else self._threshold

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        self._threshold = value

    @property
    def false_accept_rate(self) -> float | None:
        """The argument of that name, which can be changed."""
        return self._rate

    @false_accept_rate.setter
    def false_accept_rate(self, value: float | None) -> None:
        if value is not None:
            self.recognizer.compute_threshold(value)  # validates it
        self._rate, self._index = value, None

    def add(self, person: str, images: Images, landmarks: Tensor | None = None) -> None:
        """Enrols images of a new or an enrolled person: all of them, or none.

        Args:
            person: The name.
            images: A file or an array, a list of those, or an `(N, H, W)` array.
            landmarks: `(N, 68, 2)` known points, or `(68, 2)` for one image.

        Raises:
            ValueError: As `Recognizer.embed` does.
        """
        points = landmarks[None] if landmarks is not None and landmarks.ndim == 2 else landmarks
        entries, errors = self._embed_items([(person, x) for x in _list_images(images)], points)
        if errors:
            raise errors[0]
        self._entries += entries
        self._index = None

    def remove(self, person: str) -> None:
        """Removes all images of a person.

        Args:
            person: The name.

        Raises:
            KeyError: If nobody has that name.
        """
        remaining = [entry for entry in self._entries if entry.person != person]
        if len(remaining) == len(self._entries):
            raise KeyError(f"{person!r} is not enrolled")
        self._entries, self._index = remaining, None

    def rank(self, embedding: Tensor) -> Ranking:
        """Identifies a face that is already embedded.

        Args:
            embedding: `(K,)`, from `Recognizer.embed`.

        Returns:
            The named tuple `(person, candidates)`.
        """
        if not (index := self._get_index()).people:
            return Ranking(None, [])
        scores = self.recognizer.compare(embedding, index.embeddings)
        scores = compute_label_scores(scores, index.labels)
        candidates = sorted(zip(index.people, scores.tolist(), strict=True), key=lambda x: -x[1])
        is_enrolled = predict_matches(scores.max(), self.threshold)
        return Ranking(candidates[0][0] if is_enrolled else None, candidates)

    def identify(self, photo: ImageSource, landmarks: Tensor | None = None) -> Ranking:
        """Ranks the enrolled people for one image.

        Args:
            photo: A file or an array.
            landmarks: `(68, 2)` known points, NaN where unknown.

        Returns:
            The named tuple `(person, candidates)`, with `person` None for an unknown face.

        Raises:
            ValueError: As `Recognizer.embed` does.
        """
        return self.rank(self.recognizer.embed(photo, landmarks))

    def _hash_model(self) -> str:
        digest = hashlib.sha256()
        for _, tensor in sorted(self.recognizer.model.state_dict().items()):
            digest.update(tensor.float().cpu().contiguous().numpy())
        return digest.hexdigest()

    def save(self, path: str | Path) -> None:
        """Writes the names, embeddings and settings, but no image, to a safetensors file.

        Args:
            path: The output file.
        """
        rows = [entry.embedding for entry in self._entries]
        metadata = {
            "entries": [entry[:2] for entry in self._entries],
            "model": self._hash_model(),
            "false_accept_rate": self._rate,
            "threshold": self._threshold,
        }
        save_weights(path, {"embeddings": torch.stack(rows) if rows else torch.empty(0)}, metadata)

    @classmethod
    def load(cls, path: str | Path, recognizer: "Recognizer") -> Self:
        """Reads a gallery. No code from the file is run.

        Args:
            path: A file from `save`.
            recognizer: A recognizer with the model that the gallery was built with.

        Returns:
            The gallery.

        Raises:
            FileNotFoundError: If there is no such file.
            ValueError: If the file is not a gallery of this model.
        """

        def build_gallery(metadata: dict[str, Any], state: dict[str, Tensor]) -> Any:
            rows = state["embeddings"].to(recognizer.device)
            gallery = cls(recognizer)
            if metadata["model"] != gallery._hash_model():
                raise ValueError("it was built with another model: use that, or enrol again")
            entries = zip(metadata["entries"], rows, strict=True)
            gallery._entries = [_Entry(person, source, row) for (person, source), row in entries]
            gallery.threshold = metadata["threshold"]
            gallery.false_accept_rate = metadata["false_accept_rate"]
            return gallery

        if not (path := Path(path).expanduser()).is_file():
            raise FileNotFoundError(f"no such file: {path}")
        return load_weights(path, "gallery", build_gallery)
