"""Training with plain loaders, under a head that `ScaleLearner` solves."""

import itertools

import lightning
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from gpu_counter import count_on_meta
from labelled_tasks import (
    KINDS,
    build_dataset,
    build_learner,
    build_loader,
    build_trainer,
    compute_outputs,
    fit_learner,
    generate_images,
)
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import grabtorch
from grabtorch.training.head_fit import _assign_groups
from grabtorch.training.solver import HeadSolver

pytestmark = pytest.mark.filterwarnings("ignore")
OPERATOR = {"temperature": 0.02, "learn": ("scales", "threshold", "temperature")}


@torch.no_grad()
def score_unseen_labels(learner):
    """Returns the log odds of all pairs of images of new labels, and which are matched."""
    images, labels = generate_images(20, seed=1)
    first, second = torch.triu_indices(len(labels), len(labels), 1)
    embeddings = learner(images)
    return learner.head.log_odds(embeddings[first], embeddings[second]), labels[first] == labels[
        second
    ]


@pytest.mark.parametrize("kind", ["pairs", "labels"])
def test_a_plain_fit_is_calibrated_for_unseen_labels(kind):
    learner = build_learner(kind)
    build_trainer(max_epochs=4).fit(learner, build_loader(kind, 64, label_count=30))
    log_odds, same = score_unseen_labels(learner)
    best = max(balanced_accuracy_score(same, log_odds > x) for x in range(-6, 7))
    assert balanced_accuracy_score(same, log_odds > 0) > max(best - 0.04, 0.8)
    left, right = learner.descriptor.weights.importance.view(2, 2).sum(0)
    assert left > 1.2 * right


def test_logged_metrics_equal_those_of_scikit_learn():
    learner, trainer = fit_learner(max_epochs=1)
    log_odds, same = score_unseen_labels(learner)
    loaders = [build_loader(x, 7, label_count=20, seed=1) for x in ("labels", "pairs")]
    actual = trainer.test(learner, loaders, verbose=False)[0]
    expected = {
        "test_accuracy/dataloader_idx_0": balanced_accuracy_score(same, log_odds > 0),
        "test_auc/dataloader_idx_0": roc_auc_score(same, log_odds),
    }
    log_odds, same = torch.cat(trainer.predict(learner, loaders[1])), loaders[1].dataset.tensors[2]
    expected["test_accuracy/dataloader_idx_1"] = float(((log_odds > 0) == same).double().mean())
    expected["test_auc/dataloader_idx_1"] = roc_auc_score(same, log_odds)
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("package", [pl, lightning], ids=lambda x: x.__name__)
def test_classes_with_any_labels_train_under_either_package(package):
    images, labels = generate_images(images_per_label=8)
    labels = (labels * 7 - 20).int()
    training, test = (
        DataLoader(TensorDataset(x[:, None] / 255, y), 24)
        for x, y in zip(images.chunk(2), labels.chunk(2), strict=True)
    )
    learner = build_learner("classes", labels[:12].flip(0).tolist())
    trainer = build_trainer(package, max_epochs=2)
    trainer.fit(learner, training, test)
    logits = torch.cat(trainer.predict(learner, test))
    expected = float((learner.head.labels[logits.argmax(1)] == labels[48:]).double().mean())
    assert trainer.test(learner, test, verbose=False)[0]["test_accuracy"] == pytest.approx(expected)
    assert learner.history[-1]["validation_accuracy"] == pytest.approx(expected)
    assert expected > 0.8
    assert logits.softmax(1).amax(1).mean() > 0.7


class EndlessImages(IterableDataset):
    def __iter__(self):
        for seed in itertools.count(100):
            images, labels = generate_images(seed=seed)
            yield from zip(images, labels + 12 * seed, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 1},
        {"max_steps": 7, "accumulate_grad_batches": 2},
        {"max_time": {"milliseconds": 1}},
        {"max_epochs": 2, "limit_train_batches": 3},
        {"fast_dev_run": True},
    ],
    ids=",".join,
)
def test_every_stopping_condition_leaves_a_solved_head(options):
    learner = build_learner(sample_size=64)
    build_trainer(**options).fit(learner, DataLoader(EndlessImages(), 48))
    log_odds, same = score_unseen_labels(learner)
    assert balanced_accuracy_score(same, log_odds > 0) > 0.7
    assert learner.descriptor.weights.local_logits.abs().max() > 0.01


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        *itertools.product(KINDS, ["bf16-mixed"]),
        ("classes", "16-true"),
        ("pairs", "bf16-true"),
        ("labels", "64-true"),
    ],
)
def test_every_precision_trains_as_float32(kind, precision):
    expected, actual = (
        compute_outputs(
            fit_learner(kind, build_learner(kind, **OPERATOR), max_epochs=1, precision=x)[0]
        )
        for x in ("32-true", precision)
    )
    assert np.corrcoef(actual, expected)[0, 1] > 0.9


def test_the_prior_applies_only_to_a_data_set_that_fits_in_the_sample():
    for sample_size, strength in ((None, 5 / 48), (32, 0)):
        learner, trainer, penalties = (
            build_learner(sample_size=sample_size),
            build_trainer(max_epochs=1),
            [],
        )

        def record_penalty(_, learner, penalties=penalties):
            penalties.append(float(learner._solver.compute_penalty()))

        trainer.callbacks.append(pl.callbacks.LambdaCallback(on_train_end=record_penalty))
        trainer.fit(learner, build_loader())
        logits = torch.cat([x.detach().flatten() for x in learner.descriptor.weights.parameters()])
        assert penalties == [pytest.approx(strength * float(logits.square().sum()))]


def test_folds_of_few_labels_do_not_separate_two_populations():
    labels = torch.arange(16) // 2
    populations = (labels % 2 - 0.5)[:, None]
    for seed in range(40):
        generator = torch.Generator().manual_seed(seed)
        folds = _assign_groups(labels, populations @ populations.T, generator)
        assert folds.sum() == 8
        assert torch.equal(folds[0::2], folds[1::2])
        assert populations[folds == 0].mean().abs() < 0.5


def test_images_may_differ_in_size_between_batches():
    images, labels = generate_images(30)
    batches = [(images[x::3, : 16 - x], labels[x::3]) for x in (0, 1)]
    learner = build_learner()
    build_trainer(max_epochs=2).fit(learner, DataLoader(batches, None))
    expected = torch.cat([learner.descriptor.extract(x) for x, _ in batches]).mean(0)
    torch.testing.assert_close(learner.descriptor.mean, expected)


def test_a_new_learner_solves_the_head_of_an_earlier_one_again():
    learner = fit_learner(max_epochs=1)[0]
    projection = learner.head.projection.clone()
    fit_learner(learner=grabtorch.ScaleLearner(learner.descriptor, learner.head), max_epochs=1)
    assert not torch.equal(learner.head.projection, projection)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_reads_nothing_on_the_host(kind):
    pytest.importorskip("triton")
    fold_heads = fit_learner(kind, max_epochs=1)[0]._solver.state_dict()
    learner = build_learner(kind, **OPERATOR).to("meta")
    learner._solver = HeadSolver(learner.descriptor, learner.head, 16)  # so that it is compacted
    learner._solver.load_state_dict(fold_heads)
    batch = [tensor.to("meta") for tensor in next(iter(build_loader(kind)))]

    def run_steps():
        learner.training_step(batch).backward()
        learner._guard.save_parameters(learner.parameters())
        learner._guard.restore_if_invalid()
        learner.validation_step(batch)

    assert count_on_meta(run_steps).totals[1:] == (0, 0)


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        ("labels", torch.arange(48), "lack matched pairs"),
        ("labels", torch.zeros(48).long(), "or mismatched pairs"),
        ("classes", torch.zeros(48).long(), "no two distinct images with different labels"),
        ("classes", torch.arange(48) % 12 + 1, "label 12 is not among the 12 classes"),
    ],
)
def test_unusable_labels_are_rejected(kind, labels, message):
    loader = DataLoader(TensorDataset(generate_images()[0], labels), 48)
    with pytest.raises(ValueError, match=message):
        build_trainer(max_epochs=1).fit(build_learner(kind), loader)


def test_a_nan_pixel_is_reported_before_the_head_is_solved():
    images, labels = generate_images()
    loader = DataLoader(
        TensorDataset((images / 255).index_fill(0, torch.tensor(30), torch.nan), labels), 24
    )
    learner = build_learner(**OPERATOR)
    with pytest.raises((FloatingPointError, ValueError), match=r"(?i)nan"):
        build_trainer(max_epochs=1).fit(learner, loader)
    assert all(parameter.isfinite().all() for parameter in learner.parameters())


def test_unsuitable_heads_are_rejected():
    descriptor = build_learner().descriptor
    with pytest.raises(ValueError, match=r"descriptor\.length, 472, got 5"):
        grabtorch.ScaleLearner(descriptor, grabtorch.MetricHead(5))
    with pytest.raises(TypeError, match="got GRAB and MetricHead"):
        grabtorch.ScaleLearner(descriptor.grab, grabtorch.MetricHead(472))
    with pytest.raises(ValueError, match="BayesHead is not solved"):
        fit_learner(
            learner=grabtorch.ScaleLearner(descriptor, grabtorch.BayesHead(472)), max_steps=1
        )
    with pytest.raises(ValueError, match="ClassHead trains on"):
        fit_learner("pairs", build_learner("classes"), max_steps=1)


def test_eight_epochs_on_orl(real_data):
    dataset = grabtorch.load_people(real_data / "orl")
    images, labels = torch.stack([image for image, _ in dataset]), dataset.labels
    for kind, is_test, minimum in (
        ("labels", labels >= 30, 0.8),
        ("classes", torch.arange(400) % 2 == 0, 0.93),
    ):
        learner, trainer = build_learner(kind, 40), build_trainer(max_epochs=8)
        training, test = (build_dataset(kind, images[x], labels[x]) for x in (~is_test, is_test))
        trainer.fit(learner, DataLoader(training, 32, shuffle=True))
        assert trainer.test(learner, DataLoader(test, 50))[0]["test_accuracy"] > minimum
