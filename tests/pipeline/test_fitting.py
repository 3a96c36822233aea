import numpy as np
import pytest
import torch
from pair_tasks import compute_reference_margins

from grabtorch import Pairs, RenderedFaces, align_faces, eye_centres, grab_histograms, load_model
from grabtorch.data.synthetic.dataset import render_dataset
from grabtorch.pipeline.config.loading import load_experiment
from grabtorch.pipeline.config.schema import SVM, Features, Method
from grabtorch.pipeline.estimators.base import RunOptions
from grabtorch.pipeline.feature_cache import FeatureCache
from grabtorch.pipeline.fitting import Pipeline
from grabtorch.pipeline.progress import Progress


@pytest.fixture(scope="module")
def cache():
    faces = RenderedFaces(people=20, photos_each=3, yaw=15)
    return FeatureCache(render_dataset(faces, 3, range(len(faces))), Progress(quiet=True))


def compute_fold_scores(pipeline, cache):
    folds = cache.dataset.folds
    training_sets = [cache.dataset.get_training_set([index]) for index in range(len(folds))]
    pipeline.tune(cache)
    return pipeline.cross_validate(
        cache, training_sets, lambda index, fitted: fitted.score_pairs(folds[index])
    )


def test_svm_folds_that_share_a_kernel_equal_separate_fits(cache, threads):
    threads(2)
    dataset = cache.dataset
    crops, _ = align_faces(dataset.read(range(60)), eye_centres(dataset.points))
    # Consecutive methods share the cache: the second changes gamma, and the third the features.
    for scale, gamma in ((3, 2), (3, 8), (5, 8)):
        method = Method("svm", features=Features([scale], (3, 2)), svm=SVM([2], [gamma]))
        features = grab_histograms(crops, [scale], grid=(3, 2)).flatten(1)
        for index, actual in enumerate(compute_fold_scores(Pipeline(method), cache)):
            training = Pairs.join(dataset.folds[:index] + dataset.folds[index + 1 :])
            expected = compute_reference_margins(features, training, dataset.folds[index], 2, gamma)
            np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_cross_validation_scores_equal_those_of_the_saved_model(cache, tmp_path):
    pipeline, dataset = Pipeline(load_experiment("best").methods[2]), cache.dataset
    expected = compute_fold_scores(pipeline, cache)[1]
    training, run = dataset.get_training_set([1]), RunOptions(cache.progress)
    model, path = pipeline.fit(cache, training, run).export_model(), tmp_path / "m.safetensors"
    model.save(path)
    saved, (indices, pairs) = load_model(path), dataset.folds[1].reindex()
    features = saved(dataset.read(indices.tolist()), dataset.points[indices])
    torch.testing.assert_close(saved.score(*features[pairs.photos.T]), expected, atol=0.01, rtol=0)
    model.save(path, compact=True)
    fitted = Pipeline(Method("saved", model=str(path))).fit(cache, training, run)
    torch.testing.assert_close(fitted.score_pairs(dataset.folds[1]), expected, atol=0.1, rtol=0)
