"""From scores to decisions: calibration, and the thresholds for pairs and galleries."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.arrays import TensorLike, to_tensor
from grabtorch._core.pca import compute_pca
from grabtorch.models.base import PairHead

_MIN_SLOPE = 0.1  # a higher score must never mean a less likely match

FALSE_ACCEPT_RATE = 0.01
"""The rate at a score of 0, under the hardest conditions that a `Calibration` was fitted to."""
_GALLERY_FALSE_ACCEPT_RATE = 0.02  # at which a probe that is not enrolled matches anyone

_BAND_STARTS, _MAX_AXIS_COUNT = (10, 25, 60, 150, 300), 1024
_COMPONENT_SPLIT, _COMPONENT_COUNT, _MIN_LABELS_PER_COMPONENT = 8, 64, 4
_MAX_PAIR_COUNT, _PAIRS_PER_BATCH = 20_000, 512
_CLEAN_WEIGHT, _SHARED_WEIGHT, _MIXED_WEIGHT = 15.0, 30.0, 2.0  # of impostors; matched pairs have 1
_MIN_TERM_DEVIATION = 0.1  # a term that barely varies here may vary more in other images
_USABLE_FRACTION = 0.2
_HARD_FRACTION, _TAIL_FRACTION = 0.03, 0.1
_MIN_GALLERY_LABEL_COUNT, _MAX_GALLERY_SAMPLE_COUNT = 5, 100


class CalibratedHead(PairHead):
    """A head whose log odds are `(score - threshold) * exp(log_sharpness)`."""

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self.threshold = nn.Parameter(torch.zeros(()))

    def log_odds(self, first: Tensor, second: Tensor) -> Tensor:
        return self.to_log_odds(self.score_embeddings(first, second))

    def to_log_odds(self, scores: Tensor) -> Tensor:
        """Applies the calibration.

        Args:
            scores: Results of `score_embeddings`.

        Returns:
            Their log odds.
        """
        return (scores - self.threshold) * self.log_sharpness.exp()


@torch.no_grad()
def calibrate_head(head: CalibratedHead, scores: Tensor, same: Tensor | None) -> None:
    """Fits `head` to the `(P,)` uncalibrated scores of held-out pairs, by logistic regression.

    If `same` is None, half of the pairs are assumed matched: the threshold is the median score.
    """
    if same is None:
        head.threshold.copy_(scores.median())
        return
    from sklearn.linear_model import LogisticRegression  # scoring alone should not import it

    scores = scores.double().cpu()
    mean, deviation = float(scores.mean()), float(scores.std()) or 1.0
    regression = LogisticRegression(class_weight="balanced")
    regression.fit((scores[:, None] - mean) / deviation, same.cpu())
    slope = max(float(regression.coef_[0, 0]), _MIN_SLOPE)
    head.log_sharpness.fill_(math.log(slope / deviation))
    head.threshold.fill_(mean - deviation * float(regression.intercept_[0]) / slope)


def predict_matches(log_odds: Tensor, threshold: float = 0.0) -> Tensor:
    """Returns which pairs are accepted."""
    return log_odds > threshold


class Calibration(nn.Module):
    """Corrects a head's score for the similarity that shared capture conditions cause.

    The corrected score is linear in the head's score, in the log norms of the centred features,
    and in one inner product for each band of axes: the features' first principal components,
    which mostly describe conditions, and the embedding's axes in order of variance. Under the
    hardest conditions, impostors exceed 0 at `FALSE_ACCEPT_RATE`, in a normal tail of deviation 1.
    """

    def __init__(
        self, mean: Tensor, components: Tensor, axes: Tensor, moments: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        self.mean, self.components = nn.Buffer(mean), nn.Buffer(components)
        self.axes, self.moments, self.weights = map(nn.Buffer, (axes, moments, weights))
        self._band_starts = [start for start in _BAND_STARTS if 2 * start <= len(axes)]
        bands = (
            *components[0].tensor_split([_COMPONENT_SPLIT]),
            *axes.tensor_split(self._band_starts),
        )
        self._lengths = [*map(len, bands), 1]

    def extend_embeddings(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """Appends the bands and the features' log norm to the head's `(N, K)` `embeddings`."""
        centred = features.flatten(1) - self.mean
        norms = centred.norm(dim=1, keepdim=True).clamp_min(1e-6)
        standardized = (embeddings[:, self.axes] - self.moments[0]) / self.moments[1]
        bands = map(F.normalize, standardized.tensor_split(self._band_starts, 1))
        return torch.cat([embeddings, centred @ self.components / norms, *bands, norms.log()], 1)

    def compute_terms(self, head: PairHead, first: Tensor, second: Tensor) -> Tensor:
        """Returns the `(..., len(weights))` terms of the score of two extended embeddings."""
        lengths = [first.shape[-1] - sum(self._lengths), *self._lengths]
        parts, *bands, logs = zip(first.split(lengths, -1), second.split(lengths, -1), strict=True)
        scores = head.log_odds(*parts)
        products = [torch.linalg.vecdot(*band) for band in bands]
        log_norms = (logs[0] + logs[1])[..., 0]
        return torch.stack([torch.ones_like(scores), scores, *products, log_norms], -1)


class CorrectedHead(PairHead):
    """A head together with its `Calibration`."""

    def __init__(self, head: PairHead, calibration: Calibration) -> None:
        super().__init__()
        self.head, self.calibration = head, calibration

    def embed(self, features: TensorLike) -> Tensor:
        features = to_tensor(features, "features", self.calibration.mean.device)
        return self.calibration.extend_embeddings(features, self.head.embed(features))

    def score_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        terms = self.calibration.compute_terms(self.head, first, second)
        return torch.linalg.vecdot(terms, self.calibration.weights)


class LabelledRows(NamedTuple):
    rows: Tensor
    """(N, D) features."""
    labels: Tensor
    """(N,), on the CPU."""


@torch.no_grad()
def build_calibration(
    head: PairHead, clean: LabelledRows, degraded: list[LabelledRows]
) -> Calibration:
    """Returns a calibration with no weights, and the axes of these features of training images."""
    mean = clean.rows.mean(0)
    centred, labels = map(torch.cat, zip(clean, *degraded, strict=True))
    centred -= mean
    if len(distinct := labels.unique()) < _MIN_LABELS_PER_COMPONENT * _COMPONENT_COUNT:
        for label in distinct:  # or the components would describe these few identities
            centred[labels == label] -= centred[labels == label].mean(0)
    components, _ = compute_pca(centred, _COMPONENT_COUNT, iteration_count=1)
    deviations, means = torch.std_mean(head.embed(clean.rows), 0)
    axes = deviations.argsort(descending=True, stable=True)[:_MAX_AXIS_COUNT]
    moments = torch.stack([means, deviations + 1e-3 * deviations.max() + 1e-12])[:, axes]
    return Calibration(mean, components, axes, moments, mean.new_empty(0))


def _fit_weights(matched: Tensor, impostors: list[tuple[Tensor, float]], count: int) -> Tensor:
    """Fits a logistic regression to `(P, T)` terms, with a prior as strong as `count` allows."""
    from sklearn.linear_model import LogisticRegression

    groups = [(matched, 1.0), *impostors]
    terms = torch.cat([x for x, _ in groups]).double()
    sample_weights = torch.cat([torch.full((len(x),), weight / len(x)) for x, weight in groups])
    deviations, means = torch.std_mean(terms, 0)
    scales = 1 / deviations.clamp_min(_MIN_TERM_DEVIATION)
    scales[1] = 10 / deviations[1].clamp_min(
        1e-6
    )  # with few labels, the penalty leaves only the head's own score
    regression = LogisticRegression(C=0.1 * count, solver="newton-cholesky")
    regression.fit(
        (terms - means) * scales, torch.arange(len(terms)) < len(matched), sample_weights
    )
    coefficients = torch.from_numpy(regression.coef_[0])
    coefficients[1].clamp_(min=_MIN_SLOPE / 10)
    return (coefficients * scales).to(matched)


def _compute_z_score(tail_probability: float) -> float:
    return -NormalDist().inv_cdf(tail_probability)


def _fit_tail(scores: Tensor) -> tuple[float, float]:
    """Returns the threshold for `FALSE_ACCEPT_RATE`, and the deviation of a normal tail."""
    start, threshold = (float(scores.quantile(1 - x)) for x in (_TAIL_FRACTION, FALSE_ACCEPT_RATE))
    distance = _compute_z_score(FALSE_ACCEPT_RATE) - _compute_z_score(_TAIL_FRACTION)
    return threshold, max((threshold - start) / distance, 1e-6)


@torch.no_grad()
def fit_calibration(
    head: PairHead,
    calibration: Calibration,
    clean: LabelledRows,
    conditions: Iterable[LabelledRows],
) -> float:
    """Fits the weights to the features of labels that `head` and `calibration` have not seen.

    `clean` has matched and impostor pairs. The images of each of `conditions` share a degradation.
    Returns the false accept rate under the hardest of those.
    """
    embed, generator = CorrectedHead(head, calibration).embed, torch.Generator().manual_seed(0)

    def sample_terms(first: LabelledRows, second: LabelledRows, same: bool = False) -> Tensor:
        pairs = ((first.labels[:, None] == second.labels) == same).triu(1).nonzero()
        pairs = pairs[torch.randperm(len(pairs), generator=generator)[:_MAX_PAIR_COUNT]]
        batches = [batch.T for batch in pairs.split(_PAIRS_PER_BATCH)]
        terms = [calibration.compute_terms(head, first.rows[i], second.rows[j]) for i, j in batches]
        return torch.cat(terms).cpu()

    previous = clean = clean._replace(rows=embed(clean.rows))
    matched, impostors = sample_terms(clean, clean, same=True), sample_terms(clean, clean)
    shared, mixed = [], []
    for features, labels in conditions:
        current = LabelledRows(embed(features), labels)
        shared.append(sample_terms(current, current))
        mixed.append(sample_terms(LabelledRows(*(x[: len(labels)] for x in previous)), current))
        previous = current
    groups = [(impostors, _CLEAN_WEIGHT), (torch.cat(shared), _SHARED_WEIGHT)]
    groups.append((torch.cat(mixed), _MIXED_WEIGHT))
    weights = _fit_weights(matched, groups, len(clean.labels.unique()))

    def select_hardest(weights: Tensor) -> Tensor:
        scores = sorted((x @ weights for x in shared + mixed), key=lambda x: -_fit_tail(x)[0])
        return torch.cat(scores[: math.ceil(_HARD_FRACTION * len(shared))])

    threshold, scale = max(_fit_tail(select_hardest(weights)), _fit_tail(impostors @ weights))
    own_scores = calibration.compute_terms(head, clean.rows, clean.rows).cpu() @ weights
    limits = (
        (matched @ weights).quantile(1 - _USABLE_FRACTION),
        own_scores.quantile(_USABLE_FRACTION),
    )
    if threshold > min(
        limits
    ):  # a head this weak would reject nearly everyone, so it is only scaled
        weights = (torch.arange(len(weights)) == 1).to(weights)
        threshold, scale = _fit_tail(impostors @ weights)
        threshold = max(threshold, float((matched @ weights).quantile(_USABLE_FRACTION)))
    weights[0] = -threshold
    calibration.weights = nn.Buffer((weights / scale).to(calibration.mean))
    return float((select_hardest(weights) > 0).double().mean())


def compute_threshold(head: PairHead, false_accept_rate: float) -> float:
    """Returns the score that impostor pairs exceed at `false_accept_rate`."""
    if not 0 < false_accept_rate < 1:
        raise ValueError(f"false_accept_rate must be between 0 and 1, got {false_accept_rate}")
    if not isinstance(head, CorrectedHead):
        raise ValueError(
            "false_accept_rate needs a calibration, which this model lacks: "
            "set threshold instead, or train the model again"
        )
    return _compute_z_score(false_accept_rate) - _compute_z_score(FALSE_ACCEPT_RATE)


@torch.no_grad()
def fit_gallery_threshold(
    head: PairHead, embeddings: Tensor, labels: Tensor, false_accept_rate: float | None = None
) -> float:
    """Returns the open-set threshold for a gallery of `(G, K)` embeddings and `(G,)` labels.

    The rate is divided among the G comparisons. The threshold is the calibration's for that, or if
    higher, that of a normal tail from the upper quartile of the gallery's own impostor scores,
    which a few wrong labels cannot move.
    """
    rate = min(_GALLERY_FALSE_ACCEPT_RATE / len(labels), FALSE_ACCEPT_RATE)
    if false_accept_rate is not None:
        rate = false_accept_rate / len(labels)
    if isinstance(head, CorrectedHead):
        threshold = compute_threshold(head, rate)
    else:  # even odds that a probe is enrolled
        threshold = math.log(len(labels.unique()))
    sample = slice(None, None, math.ceil(len(labels) / _MAX_GALLERY_SAMPLE_COUNT))
    rows, row_labels = embeddings[sample], labels[sample]
    if len(row_labels.unique()) < _MIN_GALLERY_LABEL_COUNT:
        return threshold
    scores = torch.stack([head.log_odds(row[None], rows) for row in rows]).cpu()
    impostors = scores[row_labels[:, None] != row_labels].double()
    lower, upper = impostors.quantile(impostors.new_tensor([0.25, 0.75])).tolist()
    # The quartiles overstate the deviation of the upper tail, which a calibration has scaled to 1.
    quartile = _compute_z_score(0.25)
    deviation = 1 if isinstance(head, CorrectedHead) else (upper - lower) / (2 * quartile)
    return max(threshold, upper + deviation * (_compute_z_score(rate) - quartile))
