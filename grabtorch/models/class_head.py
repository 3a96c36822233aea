"""Classification by the nearest class mean, in the embedding of a metric head."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_tensor
from grabtorch.models.cosine import MetricHead

_INITIAL_LOG_SHARPNESS, _LOG_SHARPNESS_RANGE, _CANDIDATE_COUNT = 3.0, (0.0, 8.0), 41


class ClassHead(nn.Module):
    r"""Maps `(N, ...)` centred features to `(N, classes)` logits, at equal class priors.

    $$\text{logit}_c = -\tfrac12 e^s \, \lVert z - \mu_c \rVert^2$$

    $z$ is the unit embedding of `metric`, and $\mu_c$ is its mean in class $c$: a regularized
    linear discriminant. `ScaleLearner` solves both in closed form, and calibrates $s$.

    Args:
        length: The number of features.
        classes: The number of classes, for labels from 0; or the integer label of each class.
        dimensions: As for `MetricHead`.
        ridge: As for `MetricHead`.

    Attributes:
        labels: `(classes,)`: the label of each column of the logits.
        metric: The `MetricHead`, which `save_model` writes.

    Raises:
        ValueError: If there are fewer than 2 classes, or their labels are not distinct integers.

    Examples:
        >>> head = ClassHead(8, classes=[10, 20, 30])
        >>> head(torch.rand(5, 8)).shape, head.labels.tolist()
        (torch.Size([5, 3]), [10, 20, 30])
    """

    def __init__(
        self, length: int, classes: int | Sequence[int], dimensions: int = 500, ridge: float = 0.3
    ) -> None:
        super().__init__()
        is_count = isinstance(classes, Integral) or getattr(classes, "ndim", 1) == 0
        labels = torch.arange(max(classes, 0)) if is_count else to_tensor(classes, "classes")  # type: ignore[type-var, arg-type]
        if labels.is_floating_point() or not 2 <= len(labels.unique()) == labels.numel():
            raise ValueError(
                f"classes must be a count or a list of 2 or more distinct integers, got {classes}"
            )
        # No loss on classes depends on the calibration of pairs, and DDP rejects unused parameters.
        self.metric = MetricHead(length, dimensions, ridge).requires_grad_(False)
        self.labels = nn.Buffer(labels.to("cpu", torch.long, copy=True).flatten())
        self.means = nn.Buffer(torch.zeros(len(self.labels), self.metric.projection.shape[1]))
        self.log_sharpness = nn.Parameter(torch.tensor(_INITIAL_LOG_SHARPNESS))

    def forward(self, features: TensorLike) -> Tensor:
        """Scores each class.

        Args:
            features: `(N, ...)`.

        Returns:
            `(N, classes)` logits.
        """
        return score_classes(self.metric.embed(features), self.means) * self.log_sharpness.exp()


def find_columns(head: ClassHead, labels: Tensor, *, allows_unknown: bool = False) -> Tensor:
    """Returns each label's column. With `allows_unknown`, it may be -1, and no value is read."""
    known, order = head.labels.to(labels.device).sort()
    indices = torch.searchsorted(known, labels.contiguous()).clamp_max(len(known) - 1)
    is_unknown = known[indices] != labels
    if not allows_unknown and is_unknown.any():
        raise ValueError(
            f"label {int(labels[is_unknown][0])} is not among the {len(known)} classes of the "
            f"head, from {int(known[0])} to {int(known[-1])}: pass ClassHead a list of all labels"
        )
    return order[indices].masked_fill(is_unknown, -1)


def compute_class_means(embeddings: Tensor, columns: Tensor, class_count: int) -> Tensor:
    """Returns the `(class_count, K)` means of `(N, K)` embeddings, and 0 for an absent class."""
    sums = embeddings.new_zeros(class_count, embeddings.shape[1])
    counts = columns.bincount(minlength=class_count).clamp_min(1)
    return sums.index_add_(0, columns, embeddings) / counts[:, None]


def score_classes(embeddings: Tensor, means: Tensor) -> Tensor:
    """Returns minus half the squared distances of `(N, K)` unit vectors to `(..., C, K)` means.

    An absent class gets the largest possible distance.
    """
    squared_norms = means.square().sum(-1)[..., None, :]
    scores = (embeddings @ means.mT).to(means.dtype) - (squared_norms + 1) / 2
    return scores.masked_fill(squared_norms == 0, -2)


@torch.no_grad()
def calibrate_classes(head: ClassHead, scores: Tensor, columns: Tensor) -> None:
    """Fits the sharpness to the `(N, C)` scores of held-out images: temperature scaling."""
    candidates = torch.linspace(*_LOG_SHARPNESS_RANGE, _CANDIDATE_COUNT)
    smoothing = 1 / (len(columns) + 2)  # as Platt's, it keeps the optimum finite with no errors
    losses = [
        F.cross_entropy(scores * x, columns, label_smoothing=smoothing) for x in candidates.exp()
    ]
    head.log_sharpness.fill_(float(candidates[int(torch.stack(losses).argmin())]))
