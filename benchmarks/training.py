"""The ORL figures of docs/training.md: `python benchmarks/training.py ORL_DIRECTORY`."""

import argparse
import logging
import warnings

import pytorch_lightning as pl
import torch
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import grabtorch as g

_SWITCHES = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
_SVM_GRID = {"C": [2.0**k for k in range(-5, 16, 2)], "gamma": [2.0**k for k in range(-15, 4, 2)]}


def evaluate_learner(
    grab: g.GRAB, training: tuple, test: tuple, *, has_weights: bool = True, class_count: int = 0
) -> float:
    weights = g.ScaleWeights(grab.num_scales, grab.num_regions) if has_weights else None
    descriptor = g.Descriptor(grab, weights)
    length = descriptor.length
    head = g.ClassHead(length, class_count) if class_count else g.MetricHead(length)
    learner = g.ScaleLearner(descriptor, head)
    trainer = pl.Trainer(
        devices=1, max_epochs=8 if has_weights else 1, **dict.fromkeys(_SWITCHES, False)
    )
    trainer.fit(learner, DataLoader(TensorDataset(*training), 32, shuffle=True))
    (metrics,) = trainer.test(learner, DataLoader(TensorDataset(*test), 100), verbose=False)
    return metrics["test_accuracy"]


def evaluate_verification(grab: g.GRAB, images: Tensor, labels: Tensor) -> dict[str, float]:
    is_training = torch.isin(labels, torch.randperm(40)[:30])
    training, test = ((images[x], labels[x]) for x in (is_training, ~is_training))
    pairs = g.sample_pairs(training[1], 600)
    paired = (*training[0][pairs.photos.T], pairs.same)
    svm, indices = g.PairSVM.fit(grab(training[0]), pairs), torch.triu_indices(100, 100, 1)
    is_accepted = svm(*grab(test[0])[indices]) > 0
    return {
        "600 pairs, SVM": balanced_accuracy_score(torch.eq(*test[1][indices]), is_accepted),
        "600 pairs, no weights": evaluate_learner(grab, paired, test, has_weights=False),
        "600 pairs": evaluate_learner(grab, paired, test),
        "labels, no weights": evaluate_learner(grab, training, test, has_weights=False),
        "labels": evaluate_learner(grab, training, test),
    }


def evaluate_classification(grab: g.GRAB, images: Tensor, labels: Tensor) -> dict[str, float]:
    indices = labels.argsort().view(40, 10).gather(1, torch.rand(40, 10).argsort(1))
    training, test = ((images[x.flatten()], labels[x.flatten()]) for x in indices.chunk(2, 1))
    rows, test_rows = (grab(x[0]).flatten(1) for x in (training, test))
    # A rotation into the span of the rows keeps every distance, and shortens the search.
    basis = torch.linalg.qr(torch.cat([rows, test_rows]).T).Q
    svm = GridSearchCV(SVC(), _SVM_GRID, cv=2).fit(rows @ basis, training[1])
    return {
        "classes, SVM": svm.score(test_rows @ basis, test[1]),
        "classes, no weights": evaluate_learner(
            grab, training, test, has_weights=False, class_count=40
        ),
        "classes": evaluate_learner(grab, training, test, class_count=40),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    images, labels = torch.utils.data.default_collate(list(g.load_people(arguments.directory)))
    grab, results = g.GRAB([3, 5, 9], grid=(4, 4), patterns="uniform", norm="sqrt"), []
    for seed in range(arguments.splits):
        torch.manual_seed(seed)
        verification = evaluate_verification(grab, images, labels)
        results.append(verification | evaluate_classification(grab, images, labels))
    for name in results[0]:
        values = 100 * torch.tensor([result[name] for result in results])
        error = values.std() / len(values) ** 0.5
        print(f"{name}: {values.mean():.1f} ± {error:.1f}, lowest {values.min():.1f}")


if __name__ == "__main__":
    main()
