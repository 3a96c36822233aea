"""The interface between the fold loop and a head."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grabtorch._core.batching import compute_in_batches
from grabtorch.data.dataset import Splits, TrainingSet
from grabtorch.data.pairs import Pairs
from grabtorch.descriptors.feature_set import FeatureSet
from grabtorch.models.base import PairHead
from grabtorch.pipeline.config.parsing import parse_options
from grabtorch.pipeline.config.schema import Devices, Method
from grabtorch.pipeline.progress import Progress

_PAIRS_PER_BATCH = 1024
_SPLIT_RATIOS = (8, 1)  # for the head, and for its calibration


def hold_out_pairs(training: TrainingSet, labels: str) -> tuple[TrainingSet, Pairs | None]:
    """Returns what a head that reads `labels` may fit, and other pairs for its calibration."""
    pairs, image_labels, fold_size = training
    if pairs is None:
        return training, None
    if labels == "none":  # without labels, only a whole fold is known to be half matched
        return TrainingSet(pairs[:-fold_size] or pairs, image_labels), pairs[-fold_size:]
    pairs, held_out = pairs.split(_SPLIT_RATIOS)
    if labels == "pairs":
        return TrainingSet(pairs, image_labels), held_out
    is_held_out = torch.isin(image_labels, image_labels[held_out.photos[held_out.same]])
    return TrainingSet(None, image_labels.masked_fill(is_held_out, -1)), held_out


class RunOptions(NamedTuple):
    progress: Progress
    checkpoint: Path | None = None
    """Gradient steps resume from it, if it exists."""
    device_config: Devices = Devices()


class Estimator:
    """Fits a head to a `FeatureSet`, and embeds images by index. Each fold fits a shallow copy."""

    labels = "pairs"
    """What the fit reads, which names the protocol."""
    needs_pairs = True
    removes_nuisance = False
    nuisance: Tensor | None = None
    """`(D, K)` orthonormal directions of the features, which the head must ignore."""
    max_threads = 1
    """How many folds may run at once."""
    history: list[dict[str, float]] = []  # noqa: RUF012
    """The metrics of each epoch of gradient steps."""
    chosen: dict[str, float] = {}  # noqa: RUF012
    """The selected hyperparameters."""
    head_type: type[PairHead]
    head: PairHead

    def __init__(self, method: Method) -> None:
        self.method = method

    def build_head(self, state: dict[str, Tensor]) -> PairHead:
        """Returns a head that `state` can be loaded into."""
        return self.head_type.from_state_dict(state)

    def tune(self, get_features: Callable[[Pairs], FeatureSet], splits: Splits) -> dict[str, float]:
        """Selects hyperparameters on the development pairs, for all folds, and returns them."""
        return {}

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        raise NotImplementedError

    def embed(self, features: FeatureSet, indices: Tensor) -> Tensor:
        def embed_batch(batch: Tensor) -> Tensor:
            return self.head.embed(features.compute_matrix(batch).to(features.device))

        return compute_in_batches(embed_batch, indices, features.device)

    def score_pairs(self, features: FeatureSet, pairs: Pairs) -> Tensor:
        indices, pairs = pairs.reindex()
        embeddings = self.embed(features, indices)
        head, batches = self.head.to(embeddings.device), pairs.photos.split(_PAIRS_PER_BATCH)
        return torch.cat([head.log_odds(*embeddings[batch.T]) for batch in batches])

    def fit_hard(self, features: FeatureSet, training: TrainingSet) -> "HardFit | None":
        """If a soft operator was learned, returns its hard form with a head that is solved anew."""
        return None

    def export_head(self, features: FeatureSet) -> PairHead:
        """Returns the fitted head, in a form that takes the features of new images."""
        return self.head


HardFit = tuple[Estimator, FeatureSet]


class HeadEstimator(Estimator):
    """Calls `head_type.fit` with the training images' features, and the options of `head`."""

    def __init__(self, head_type: type[PairHead], method: Method) -> None:
        super().__init__(method)
        options = {key: value for key, value in (method.head or {}).items() if key != "name"}
        self.options: dict[str, Any] = parse_options(head_type.fit, options, "head", 2)
        self.head_type, self.needs_pairs = head_type, head_type.needs_pairs

    def _select_features(self, features: FeatureSet, indices: Tensor) -> Tensor:
        compute_all = partial(features.compute_matrix, features.all_indices)
        return features.cache.get_value("matrix", compute_all)[indices]

    def fit(self, features: FeatureSet, training: TrainingSet, run: RunOptions) -> None:
        indices, pairs = training.reindex()
        matrix = self._select_features(features, indices)
        self.head = self.head_type.fit(matrix, pairs, **self.options)

    def embed(self, features: FeatureSet, indices: Tensor) -> Tensor:
        return self.head.embed(self._select_features(features, indices))
