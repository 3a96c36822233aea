"""The limit on a data set's size, which is checked before any image is read or rendered."""

from collections.abc import Sequence

from grabtorch.data.synthetic.dataset import RenderedFaces
from grabtorch.pipeline.config.schema import Data, Method
from grabtorch.pipeline.estimators.subspace import MAX_IMAGE_COUNT


def check_image_count(methods: Sequence[Method], image_count: int, note: str = "") -> None:
    for method in methods:
        if method.subspace and image_count > MAX_IMAGE_COUNT:
            raise ValueError(
                f"method {method.name!r}: subspace takes at most {MAX_IMAGE_COUNT:,} images, got "
                f"{image_count:,}{note}. Use fewer images, or the head metric"
            )


def check_rendered_count(methods: Sequence[Method], data: Data) -> None:
    if data.rendered is not None:
        check_image_count(methods, len(RenderedFaces(**data.rendered)))  # type: ignore[arg-type]
