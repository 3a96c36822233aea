from pathlib import Path

import pytest
import torch
from labelled_tasks import build_learner, fit_learner, generate_images
from PIL import Image

import grabtorch as g

pytestmark = pytest.mark.filterwarnings("ignore")


def write_people(directory, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory / f"{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.numpy()).save(directory / f"{label}/{index}.png")


@pytest.mark.parametrize("kind", ["labels", "classes"])
def test_the_file_has_the_scores_of_the_learner(cli, kind):
    learner = build_learner(kind, temperature=[0.02, 0.05], learn=["temperature", "scales"])
    if kind == "classes":
        options = learner.descriptor.grab.options | {"temperature": 0.02}
        learner.descriptor = g.Descriptor(g.AdaptiveGRAB([3, 5], **options))
    g.save_model(fit_learner(kind, learner, max_epochs=1)[0], "first.safetensors")
    g.save_model(g.load_model("first.safetensors"), "m.safetensors")
    model, (images, labels) = g.load_model("m.safetensors"), generate_images()
    expected = learner((images, images.roll(1, 0))).detach()
    actual = model.score(model(images), model(images.roll(1, 0)))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    verdict = g.Recognizer("m.safetensors").verify(images[1], images[0])
    assert verdict.score == pytest.approx(float(expected[1]), abs=1e-3)
    write_people(Path("people"), images[:36], labels[:36])
    Image.fromarray(images[41].numpy()).save("probe.png")
    status, output = cli("identify", "people", "probe.png", "--model", "m.safetensors")
    assert (status, output.split()[:2]) == (0, ["probe.png:", "5"])


def test_crops_of_the_default_size_are_saved_as_aligned_faces(tmp_path):
    learner = fit_learner(max_steps=1)[0]
    learner.image_sizes = [(150, 130)]
    images, points, _ = torch.utils.data.default_collate(list(g.RenderedFaces(1, 1)))
    eyes = [(10, 15), (30, 15)]
    for alignment, crop in (
        (None, {}),
        ({"size": (40, 40), "eyes": eyes}, {"size": (40, 40), "target": eyes}),
    ):
        g.save_model(learner, path := tmp_path / "m.safetensors", alignment=alignment)
        expected = learner.descriptor(g.align_faces(images, g.eye_centres(points), **crop)[0])
        torch.testing.assert_close(g.load_model(path)(images, points), expected)


def test_a_calibration_selects_a_false_accept_rate(tmp_path):
    write_people(tmp_path / "people", *generate_images(seed=1))
    learner, path = fit_learner(max_epochs=1)[0], tmp_path / "m.safetensors"
    g.save_model(learner, path, calibration=g.load_people(tmp_path / "people"))
    model, images = g.load_model(path), generate_images(20, seed=2)[0]
    features, threshold = model(images), g.Recognizer(model).compute_threshold(0.001)
    scores = torch.cat([model.score(features, features.roll(x, 0)) for x in range(1, 20)])
    assert (scores > threshold).double().mean() < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "not solved"),
        ({"mask": torch.ones(16, 16)}, "cannot hold a mask"),
        ({"temperature": [0.1, 0.2]}, "cannot hold this GRAB's temperature"),
    ],
)
def test_a_model_that_the_file_would_change_is_rejected(tmp_path, options, message):
    learner = build_learner(**options)
    learner.head.projection.fill_(len(options))
    with pytest.raises(ValueError, match=message):
        g.save_model(learner, tmp_path / "m.safetensors")
    with pytest.raises(TypeError, match="got Descriptor"):
        g.save_model(learner.descriptor, tmp_path / "m.safetensors")
