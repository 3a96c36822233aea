"""Nothing fitted depends on the test fold, for every descriptor with every head of the tables."""

import itertools
import json
from dataclasses import replace

import pytest
import torch

from grabtorch import Pairs, RenderedFaces
from grabtorch.data.synthetic.dataset import render_dataset
from grabtorch.descriptors.eigenfaces import Eigenfaces
from grabtorch.experiments.identification import evaluate_identification, sample_galleries
from grabtorch.pipeline.builders import DESCRIPTORS, HEADS
from grabtorch.pipeline.config.loading import load_experiment
from grabtorch.pipeline.config.schema import HEAD_KEYS, SVM, Experiment, Identification, Method
from grabtorch.pipeline.estimators.base import RunOptions
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import Pipeline
from grabtorch.pipeline.progress import Progress

CPU = torch.device("cpu")  # a GPU sums gradients in any order, and these tests compare to the bit
PROGRESS = Progress(quiet=True)
ALIGNMENT = {"size": [32, 28], "eyes": [[7, 11], [20, 11]]}
FEATURES = {"scales": [5], "grid": [2, 2], "patterns": "uniform"}
HEAD_OPTIONS = {
    "svm": {"C": [2, 8], "gamma": [0.001]},
    "metric": {"dimensions": 6},
    "subspace": {"dimensions": 6},
}
METRIC, LEARN = {"metric": HEAD_OPTIONS["metric"]}, {"epochs": 1, "batch_size": 8}


def build_method(descriptor, head):
    """Returns a method with the defaults of two rows, so that a new row is tested unprompted."""
    options = {"name": descriptor} | ({"levels": 1} if descriptor == "texture" else {})
    method = {"features": FEATURES} if descriptor == "grab" else {"descriptor": options}
    return method | ({head: HEAD_OPTIONS[head]} if head in HEAD_KEYS else {"head": {"name": head}})


METHODS = {
    f"{descriptor}, {head}": build_method(descriptor, head)
    for descriptor, head in itertools.product(DESCRIPTORS, HEADS)
    if head != "model"  # nothing is fitted; `compare` rejects a model's own training data
} | {
    name: {"features": FEATURES} | options
    for name, options in {
        "unrestricted": {"subspace": {"dimensions": 6, "labels": "people"}},
        "unsupervised": {"subspace": {"dimensions": 6, "labels": "none", "score": "cosine"}},
        "tertiles, svm": {"piecewise": {}, "svm": HEAD_OPTIONS["svm"]},
        "tertiles, subspace": {"piecewise": {}, "subspace": HEAD_OPTIONS["subspace"]},
        "scale regression": {"piecewise": {"rule": "continuous", "steps": 1}, **METRIC},
        "learned weights": {"mirror": True, "learn": LEARN, **METRIC},
        "end to end": {
            "features": FEATURES | {"temperature": 0.02},
            "density": {"use": "append"},
            "learn": LEARN | {"gate": True, "operator": ["scales", "threshold", "temperature"]},
            **METRIC,
        },
        "adaptive, unrestricted": {
            "features": FEATURES | {"temperature": 0.02},
            "learn": LEARN
            | {"labels": "people", "steps": 2, "operator": ["filters", "displacements"]},
            **METRIC,
        },
    }.items()
}


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "config.yaml"
    rows = [{"name": name, "alignment": ALIGNMENT, **row} for name, row in METHODS.items()]
    path.write_text(json.dumps({"methods": rows}))
    best = {f"best, {index}": x for index, x in enumerate(load_experiment("best").methods)}
    return {method.name: method for method in load_experiment(path).methods} | best


@pytest.fixture(scope="module")
def dataset():
    faces = RenderedFaces(people=20, photos_each=3, yaw=15)
    return render_dataset(faces, 3, range(len(faces)))


def corrupt_images(dataset, indices):
    images, points = list(dataset.images), dataset.points.clone()
    for index in indices:
        images[index] = torch.randint_like(images[index], 256)
        points[index] += 2 * torch.randn_like(points[index])
    return replace(dataset, images=images, faces=dataset.faces._replace(points=points))


def corrupt_first_fold(dataset):
    """Changes all labels of fold 0, and all of its images but those of its first pair."""
    fold, is_tested = dataset.folds[0], dataset.splits.fold_indices == 0
    indices = set(is_tested.nonzero()[:, 0].tolist()) - set(fold.photos[0].tolist())
    return replace(
        corrupt_images(dataset, sorted(indices)),
        labels=dataset.labels.where(~is_tested, dataset.labels[is_tested][0]),
        splits=dataset.splits._replace(folds=[Pairs(fold.photos, ~fold.same), *dataset.folds[1:]]),
    )


def run_folds(method, dataset):
    """Returns each fold's first score and fitted state. Fold 1 runs first, to fill any cache."""
    pipeline, cache, folds = Pipeline(method), FeatureCache(dataset, PROGRESS, CPU), [1, 0]
    pipeline.tune(cache)

    def evaluate(index, fitted):
        score = fitted.score_pairs(dataset.folds[folds[index]])[0]
        return score, fitted.export_model().state_dict()

    training_sets = [dataset.get_training_set([index]) for index in folds]
    return pipeline.cross_validate(cache, training_sets, evaluate)[::-1]


@pytest.mark.parametrize("name", [*METHODS, "best, 2"])
def test_fit_is_independent_of_test_fold(name, methods, dataset):
    expected, actual = (run_folds(methods[name], x) for x in (dataset, corrupt_first_fold(dataset)))
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
    assert actual[1][0] != expected[1][0]  # fold 1 is trained on fold 0


def test_nested_search_is_independent_of_test_fold(methods, dataset):
    splits = dataset.splits._replace(development=(), separation="share no person")
    dataset = replace(dataset, splits=splits)
    corrupted = replace(corrupt_first_fold(dataset), labels=dataset.labels)
    method = replace(methods["grab, svm"], svm=SVM([0.1, 2, 50], [0.01, 1, 10]))
    expected, actual = (run_folds(method, x) for x in (dataset, corrupted))
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
    assert actual[1][0] != expected[1][0]


def test_leak_is_detected_if_descriptor_is_fitted_on_all_images(methods, dataset, monkeypatch):
    fit_descriptors = FeatureCache.fit_descriptors

    def fit_on_all_folds(cache, model, _, file):
        return fit_descriptors(cache, model, cache.dataset.get_training_set(), file)

    monkeypatch.setattr(FeatureCache, "fit_descriptors", fit_on_all_folds)
    method = methods["eigenfaces, euclidean"]
    expected, actual = (run_folds(method, x) for x in (dataset, corrupt_first_fold(dataset)))
    assert actual[0][0] != expected[0][0]


def test_unsupervised_fit_reads_no_label(methods, dataset):
    folds = [Pairs(fold.photos, torch.rand(len(fold)) < 0.5) for fold in dataset.folds]
    shuffled = replace(dataset, splits=dataset.splits._replace(folds=folds))
    expected, actual = (run_folds(methods["unsupervised"], x) for x in (dataset, shuffled))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["eigenfaces, euclidean", "eigenfaces, subspace"])
def test_identification_is_fitted_on_gallery_alone(name, methods, dataset, monkeypatch):
    fitted_images, fit = [], Eigenfaces.fit

    def record_fit(descriptor, inputs, pairs):
        fitted_images.append(inputs.images)
        fit(descriptor, inputs, pairs)

    monkeypatch.setattr(Eigenfaces, "fit", record_fit)
    experiment = Experiment([Method("unused")], identification=Identification(enrolled=2))
    experiment.data.folds = 1
    ((_, probes),) = sample_galleries(dataset.labels, 2, 1, experiment.data.seed)
    expected, actual = (
        evaluate_identification(
            Pipeline(methods[name]), FeatureCache(x, PROGRESS, CPU), experiment
        )[0]
        for x in (dataset, corrupt_images(dataset, probes[5:].tolist()))
    )
    assert len(fitted_images[0]) == 40
    assert torch.equal(*fitted_images)
    assert actual.score_rows[:5] == expected.score_rows[:5]
    assert actual.score_rows[5:] != expected.score_rows[5:]


def test_saved_model_scores_as_cross_validation_does(methods, dataset, tmp_path):
    cache, run = FeatureCache(dataset, PROGRESS, CPU), RunOptions(PROGRESS)
    training, fold = dataset.get_training_set([1]), dataset.folds[1]
    for index, name in enumerate(x for x in METHODS if ", " in x):
        pipeline, path = Pipeline(methods[name]), tmp_path / f"{index}.safetensors"
        pipeline.tune(cache)
        fitted = pipeline.fit(cache, training, run)
        expected = fitted.score_pairs(fold).float()
        fitted.export_model().save(path)
        saved = Pipeline(Method(name, model=str(path)))
        features = saved.model(dataset.read(range(len(dataset))), dataset.points)
        for actual in (
            saved.fit(cache, training, run).score_pairs(fold),
            saved.model.score(*features[fold.photos.T]),
        ):
            torch.testing.assert_close(actual, expected, atol=0.01, rtol=0, msg=name)
