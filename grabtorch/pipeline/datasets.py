"""Opens the data set that a config names."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from grabtorch._core.batching import map_batches
from grabtorch.data.dataset import Dataset
from grabtorch.data.image_directory import build_directory_dataset, find_class_images
from grabtorch.data.lfw.dataset import load_lfw, locate_lfw
from grabtorch.data.pair_file import load_pairs
from grabtorch.data.synthetic.dataset import RenderedFaces, render_dataset
from grabtorch.data.synthetic.textures import generate_textures
from grabtorch.io.images import read_image
from grabtorch.pipeline.config.schema import Data
from grabtorch.pipeline.fitting import Pipeline
from grabtorch.pipeline.limits import check_image_count
from grabtorch.pipeline.progress import Progress

_BATCH_SIZE = 32


def open_dataset(
    data: Data,
    pipelines: Sequence[Pipeline],
    progress: Progress,
    *,
    needs_folds: bool = True,
    reads_subset: bool = False,
) -> Dataset:
    """Returns the images that `pipelines` need, before any face preprocessing.

    With `reads_subset`, the caller selects images by name, so none is counted or checked here.
    """
    if data.rendered is not None:
        options: dict[str, Any] = data.rendered
        faces = RenderedFaces(**options)
        progress.log_message(f"The faces are rendered: {len(faces):,} images of synthetic people.")
        indices = progress.track_items(range(len(faces)), "Rendering")
        return render_dataset(faces, data.folds, indices)
    if data.textures is not None:
        dataset = generate_textures(**data.textures)
        if needs_folds or any(x.model.method.get_point_count() for x in pipelines):
            raise ValueError("data.textures needs identification, and alignment: {by: none}")
        progress.log_message(f"The textures are generated: {len(dataset):,} images.")
        return dataset
    path = None if data.path is None else Path(data.path).expanduser()
    if path is None or locate_lfw(path):
        is_unrestricted = any(pipeline.estimator.labels == "people" for pipeline in pipelines)
        return load_lfw(path, data.annotations, all_photos=is_unrestricted or not needs_folds)
    if path.is_file():
        dataset = load_pairs(path, data.folds, data.seed)
    else:
        names = find_class_images(path)
        if not reads_subset:
            check_image_count([pipeline.method for pipeline in pipelines], len(names))
            names = _select_readable_images(path, names, progress)
        dataset = build_directory_dataset(path, names, data.folds, data.seed)
    if needs_folds and not dataset.folds:
        raise ValueError(
            f"{path} is too small for folds that share no person: they need 8 people with two "
            "images each. If it is LFW, it has no valid pairs.txt in or beside it"
        )
    return dataset


def _select_readable_images(directory: Path, names: list[str], progress: Progress) -> list[str]:
    """Omits and logs the unreadable images, before pairs are sampled and any long work starts."""

    def find_error(name: str) -> str | None:
        try:
            read_image(directory / name)
        except ValueError as error:
            return str(error)
        return None

    batches = map_batches(lambda batch: list(map(find_error, batch)), names, _BATCH_SIZE)
    errors = list(progress.track_items(chain.from_iterable(batches), "Checking images", len(names)))
    if all(errors):
        raise ValueError(f"no image in {directory} is readable: {errors[0]}")
    for error in filter(None, errors):
        progress.log_message(f"Skipped: {error}")
    return [name for name, error in zip(names, errors, strict=True) if error is None]
