import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

from grabtorch import GRABTransformer, grab_histograms


def test_the_transformer_works_in_a_grid_search():
    # A threshold of -0.9 sets every bit, and so hides the direction of the stripes.
    stripes = np.tile([0, 0, 200, 200], (32, 8)).astype(np.uint8)
    images, labels = np.stack([stripes, stripes.T] * 6), [0, 1] * 6
    pipeline = make_pipeline(GRABTransformer(grid=(1, 1), blur=1, threshold=-0.9), SVC())
    search = GridSearchCV(pipeline, {"grabtransformer__threshold": [-0.9, 0]}, cv=2)
    search.fit(images, labels)
    assert search.cv_results_["mean_test_score"].tolist() == [0.5, 1]


def test_the_transformer_accepts_rows_pairs_and_read_only_views():
    images = np.random.default_rng(0).random((4, 2, 9, 10), np.float32)[..., ::-1]
    images.flags.writeable = False
    expected = grab_histograms(torch.tensor(images.copy()), [9]).flatten(2).numpy()
    rows = GRABTransformer(image_shape=(9, 10)).transform(images[:, 0].reshape(4, -1))
    np.testing.assert_array_equal(rows, expected[:, 0])
    pairs = GRABTransformer(pairs=True).fit_transform(images)
    np.testing.assert_array_equal(pairs, abs(expected[:, 0] - expected[:, 1]))
    with pytest.raises(ValueError, match="image_shape"):
        GRABTransformer().transform(images[0, 0])
    with pytest.raises(ValueError, match="sample 0 of X has a NaN"):
        GRABTransformer().transform(images * np.nan)


@pytest.mark.parametrize("name", ["transformer_get_feature_names_out", "set_output_transform"])
def test_output_checks(name):
    transformer = GRABTransformer((3,), grid=(1, 1), patterns="uniform", image_shape=(1, -1))
    getattr(estimator_checks, f"check_{name}")("GRABTransformer", transformer)


def test_a_list_may_mix_sizes():
    images = [np.random.default_rng(0).random((side, 9)) for side in (8, 12, 8)]
    settings = {"neighbourhood": "circle", "patterns": [code % 7 for code in range(256)]}
    transformer = GRABTransformer(**settings).fit(images)
    expected = [grab_histograms(image, [9], **settings).flatten() for image in images]
    np.testing.assert_array_equal(transformer.transform(images), np.stack(expected))
    assert len(transformer.get_feature_names_out()) == 64 * 7
    with pytest.raises(ValueError, match="equally many channels"):
        transformer.transform([images[0], np.stack([images[0]] * 3)])


def test_feature_names_follow_the_column_order():
    images = np.zeros((2, 3, 8, 8), np.uint8)  # every code is 255
    transformer = GRABTransformer([3], grid=(1, 2)).fit(images)
    names = transformer.get_feature_names_out()[transformer.transform(images)[0] > 0]
    assert list(names) == [f"channel{c}_scale0_region{r}_bin255" for c in range(3) for r in (0, 1)]
    assert transformer.n_features_in_ == 3 * 8 * 8


def test_pil_images_and_another_size_are_accepted_after_fit():
    images = np.random.default_rng(0).integers(256, size=(3, 12, 10))
    transformer = GRABTransformer().fit(np.zeros((2, 20, 20)))
    actual = transformer.transform([Image.fromarray(x) for x in images.astype(np.uint8)])
    np.testing.assert_array_equal(actual, transformer.transform(images))


@pytest.mark.parametrize("image_shape", [None, (64, 48)])
def test_channels_last_images_raise(image_shape):
    with pytest.raises(ValueError, match="channels-last"):
        GRABTransformer(image_shape=image_shape).transform(np.zeros((2, 64, 48, 3)))
