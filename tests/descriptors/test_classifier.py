import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV

from grabtorch import GRABClassifier, grab_codes
from grabtorch.data.image_directory import load_people
from grabtorch.experiments import lbph

IMAGES = np.random.default_rng(0).integers(256, size=(9, 28, 24), dtype=np.uint8)


def test_distances_are_hellinger_distances_of_the_codes():
    codes = grab_codes(IMAGES, [3, 5]).numpy().reshape(9, 4, -1)  # 2 scales × 2 rows of regions
    roots = np.sqrt(np.apply_along_axis(np.bincount, 2, codes, minlength=256) / codes.shape[2])
    expected = np.sqrt(np.square(roots[:, None] - roots[:6]).sum(3).mean(2) / 2)
    classifier = GRABClassifier([3, 5], grid=(2, 1), lighting=None).fit(IMAGES[:6], list("abcdef"))
    distances, indices = classifier.kneighbors(IMAGES, 4)
    np.testing.assert_array_equal(indices, expected.argsort(1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :4], atol=1e-5)
    assert classifier.predict(IMAGES).tolist() == ["abcdef"[x] for x in expected.argmin(1)]


def test_partial_fit_adds_classes_and_survives_pickling():
    labels, classifier = ["x" * (9 - index) for index in range(9)][::-1], GRABClassifier()
    for index in range(9):
        classifier.partial_fit(IMAGES[index : index + 1], labels[index : index + 1])
        if index == 4:
            classifier = pickle.loads(pickle.dumps(classifier))
    assert classifier.predict(IMAGES).tolist() == classifier.classes_.tolist() == labels
    at_once = GRABClassifier().fit(IMAGES, labels)
    assert len(pickle.dumps(classifier)) < 1.01 * len(pickle.dumps(at_once))
    with pytest.raises(ValueError, match="Mix of label input types"):
        classifier.partial_fit(IMAGES[:1], [7])
    assert classifier.fit(IMAGES[:2], [1, 2]).classes_.tolist() == [1, 2]


def test_every_form_of_an_image_has_distance_zero(tmp_path):
    images = [image[: 20 + index] for index, image in enumerate(IMAGES)]
    Image.fromarray(images[0]).save(tmp_path / "0.png")
    probes = [
        tmp_path / "0.png",
        Image.fromarray(images[1]).convert("RGB"),
        torch.from_numpy(images[2]) / 255,
        np.stack([images[3]] * 3, -1),
        np.stack([images[4]] * 3),
        images[5].astype(np.int64),
    ]
    distances, indices = GRABClassifier().fit(images, range(9)).kneighbors(probes)
    assert (distances.max(), indices.ravel().tolist()) == (0, [*range(6)])
    rows = GRABClassifier(image_shape=(28, 24)).fit(IMAGES.reshape(9, -1), range(9))
    assert rows.kneighbors(IMAGES)[0].max() == 0
    colour = GRABClassifier().fit(np.stack([IMAGES] * 3, -1), range(9))
    assert colour.kneighbors(IMAGES[:, None])[0].max() == 0


def test_grid_search_takes_mixed_sizes_and_string_labels():
    # A threshold of -0.9 sets every bit, and so hides the direction of the stripes.
    stripes = np.tile([0, 0, 0, 0, 200, 200, 200, 200], (32, 4)).astype(np.uint8)
    images = [x[: 24 + index] for index in range(4) for x in (stripes, stripes.T)]
    search = GridSearchCV(GRABClassifier(lighting=None), {"threshold": [-0.9, 0]}, cv=2)
    search.fit(images, ["vertical", "horizontal"] * 4)
    assert search.cv_results_["mean_test_score"].tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.predict(IMAGES[0]), r"pass \[image\]"),
        (lambda x: x.predict([IMAGES[0], IMAGES[0, :3]]), "sample 1 of X: grid"),
        (lambda x: x.predict([IMAGES[0], IMAGES[0] * np.nan]), "sample 1 of X has a NaN"),
        (lambda x: x.kneighbors(IMAGES, 10), "n_neighbors must be"),
        (lambda x: x.fit(IMAGES, [0, 1]), "a label for each of 9 images"),
        (lambda x: x.fit([], []), "N >= 1"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call(GRABClassifier().fit(IMAGES, range(9)))


def test_defaults_are_as_accurate_as_lbph_on_orl(real_data):
    dataset = load_people(real_data / "orl")
    images, labels = dataset.read(range(0, 400, 2)), dataset.labels[::2].numpy()
    is_gallery = np.arange(200) % 5 < 2
    histograms = lbph.compute_histograms(images)
    gallery = histograms[is_gallery]
    nearest = [int(lbph.compute_distances(x, gallery).argmin()) for x in histograms[~is_gallery]]
    expected = np.mean(labels[is_gallery][nearest] == labels[~is_gallery])
    classifier = GRABClassifier().fit(images[is_gallery], labels[is_gallery])
    assert classifier.score(images[~is_gallery], labels[~is_gallery]) >= expected
