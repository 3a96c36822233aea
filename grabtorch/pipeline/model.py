"""A fitted method, and its file."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import ImageLike, TensorLike, to_floats, to_images, to_tensor
from grabtorch.data.fingerprints import BYTE_COUNT, compute_fingerprints
from grabtorch.descriptors.base import BaseDescriptor
from grabtorch.face.head import Head
from grabtorch.io.images import ImageSource
from grabtorch.io.weights import load_weights, save_weights
from grabtorch.models.base import PairHead
from grabtorch.models.calibration import Calibration, CorrectedHead
from grabtorch.pipeline.alignment import align_images, resolve_crop
from grabtorch.pipeline.builders import build_cues, build_descriptor, build_estimator
from grabtorch.pipeline.config.parsing import parse_settings
from grabtorch.pipeline.config.schema import Method

_TITLE_PREFIXES = {
    "LFW View 2": "lfw",
    "Rendered faces, not photos of people": "rendered",
    "Folder ": "directory/",
    "Pairs in ": "pairs/",
}


class Model(nn.Module):
    """A `descriptor`, the `method` that fitted it, and optionally a `head` and `calibration`.

    A method with several views has the descriptors of the others in `further`.
    """

    def __init__(self, method: Method, mesh: Head | None = None) -> None:
        super().__init__()
        self.method, self.trained_on, self.dataset_identifier = method, "", ""
        self.descriptor, *further = (build_descriptor(method, x) for x in method.get_views())
        self.further = nn.ModuleList(further)
        self.cues = build_cues(method, mesh)
        self.head: PairHead | None = None
        self.calibration: Calibration | None = None
        self.fingerprints: Tensor | None = None

    @property
    def descriptors(self) -> list[BaseDescriptor]:
        return [self.descriptor, *self.further]  # type: ignore[list-item]

    @property
    def length(self) -> int:
        """The number of features."""
        return sum(descriptor.length for descriptor in self.descriptors)

    def mask_low_confidence_fits(self, landmarks: Tensor, confidence: Tensor | None) -> Tensor:
        """Returns `landmarks`, with NaN for the faces that piecewise scales treat as failed."""
        if self.method.piecewise is None or confidence is None:
            return landmarks
        has_failed = confidence.to(landmarks.device) < self.method.piecewise.least_confidence
        return landmarks.masked_fill(has_failed[:, None, None], torch.nan)

    def forward(
        self,
        photos: ImageLike,
        points: TensorLike | None = None,
        confidence: TensorLike | None = None,
    ) -> Tensor:
        """Returns the features of `(B, H, W)` images; flattened, if there are several views.

        `points` is `(B, 68, 2)` `LANDMARKS`. For a grid on faces that are aligned by the eyes, the
        ten `FACE_POINTS` suffice. A method with no alignment needs none.
        """
        device = self.descriptor.mean.device
        photos = to_images(to_tensor(photos, "photos", device))
        points = None if points is None else to_floats(points, "points", device)
        confidence = None if confidence is None else to_tensor(confidence, "confidence")
        crops = [resolve_crop(view.alignment) for view in self.method.get_views()]
        aligned = {crop: align_images(photos, points, crop) for crop in dict.fromkeys(crops)}
        features = []
        for crop, descriptor in zip(crops, self.descriptors, strict=True):
            images, landmarks = aligned[crop]
            cues = None if self.cues is None else self.cues(landmarks)
            landmarks = self.mask_low_confidence_fits(landmarks, confidence)
            features.append(descriptor(images, cues, landmarks))
        return torch.cat([x.flatten(1) for x in features], 1) if self.further else features[0]

    def get_head(self) -> PairHead:
        """Returns `head`, corrected by `calibration` if there is one."""
        if self.head is None:
            raise ValueError("this model has no head to score with: `grabtorch train` fits one")
        return self.head if self.calibration is None else CorrectedHead(self.head, self.calibration)

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        """Compares two batches of features. A score above 0 predicts a match."""
        return self.get_head()(first, second)

    def add_fingerprints(self, images: Sequence[ImageSource]) -> None:
        """Records files or `(H, W)` tensors as training images, which `compare` then rejects."""
        stored = [] if self.fingerprints is None else [self.fingerprints]
        self.fingerprints = torch.cat([*stored, compute_fingerprints(images)]).unique(dim=0)

    def save(self, path: str | Path, *, head: bool = True, compact: bool = False) -> None:
        """Writes a safetensors file. `compact` stores large matrices in 8 bits."""
        omitted = () if head else ("head.", "calibration.")
        state = {k: x for k, x in self.state_dict().items() if not k.startswith(omitted)}
        if self.fingerprints is not None:
            state["fingerprints"] = self.fingerprints
        metadata = {"method": asdict(self.method), "trained_on": self.trained_on}
        save_weights(path, state, metadata | {"dataset": self.dataset_identifier}, compact=compact)


def load_model(name: str | Path = "faces") -> Model:
    """Loads a model. No code from the file is run.

    Args:
        name: A file from `grabtorch train`, or the name of a shipped one.

    Returns:
        A frozen module in eval mode. `model(images, points)` maps `(B, H, W)` images and their
        `(B, 68, 2)` landmarks to features, and `model.score(first, second)` compares those.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is corrupt, is not a model, or has a newer format version.

    Examples:
        >>> load_model("learned-scales").descriptor.weights.weights.shape
        torch.Size([4, 96])
    """
    return load_weights(name, "model", _build_model)


def _recover_identifier(trained_on: str) -> str:
    """Migrates a file of 0.2.0 or earlier, which names its data set only in `trained_on`."""
    title = re.split(", (?:image-restricted|unrestricted|unsupervised),", trained_on)[0]
    for prefix, identifier in _TITLE_PREFIXES.items():
        if title.startswith(prefix):
            return identifier + title.removeprefix(prefix)
    return ""


def _select_state(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def _migrate_scales(settings: Any) -> Any:
    """Raises scales below 3 to 3, which has the same codes: 0.2.0 accepted lists like [1, 3, 5]."""
    if isinstance(settings, list):
        return [*map(_migrate_scales, settings)]
    if not isinstance(settings, dict):
        return settings
    if len(scales := settings.get("scales", ())) > 1 and settings.get("blur") != "scale":
        raised = [
            [max(side, 3) for side in x] if isinstance(x, list) else max(x, 3) for x in scales
        ]
        return settings | {"scales": raised}
    return {key: _migrate_scales(value) for key, value in settings.items()}


def _build_model(metadata: dict[str, Any], state: dict[str, Tensor]) -> Model:
    method = parse_settings(Method, _migrate_scales(metadata["method"]), "method")
    mesh = Head(*(state[f"cues.{name}"] for name in Head._fields)) if method.mesh else None
    model = Model(method, mesh)
    model.trained_on = metadata["trained_on"]
    model.dataset_identifier = metadata.get("dataset") or _recover_identifier(model.trained_on)
    model.fingerprints = stored = state.pop("fingerprints", None)
    if stored is not None and (stored.dtype, stored.shape[1:]) != (torch.uint8, (BYTE_COUNT,)):
        raise ValueError(f"fingerprints must be uint8 of shape (N, {BYTE_COUNT})")
    if head_state := _select_state(state, "head."):
        model.head = build_estimator(method).build_head(head_state)
    if calibration_state := _select_state(state, "calibration."):
        model.calibration = Calibration(**calibration_state)
    model.load_state_dict(state)
    return model.eval().requires_grad_(False)
