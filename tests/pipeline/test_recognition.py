import pickle

import pytest
import torch
from PIL import Image, ImageFilter
from scipy.stats import norm

import grabtorch

FACES = grabtorch.RenderedFaces(2, 2, yaw=10, light=20)


@pytest.mark.usefixtures("fake_detector")
def test_verify_accepts_only_a_score_above_the_threshold():
    recognizer, faces = grabtorch.Recognizer(), grabtorch.RenderedFaces(yaw=8, light=20)
    images = faces[0][0], faces[1][0]
    finder_results = [recognizer.finder(image) for image in images]
    inputs = (
        torch.stack([getattr(x, name) for x in finder_results]) for name in ("photo", "points")
    )
    features = recognizer.model(*(tensor.to(recognizer.device) for tensor in inputs))
    expected = recognizer.model.score(features[:1], features[1:]).item()
    for threshold, same in ((expected - 0.1, True), (expected + 0.1, False)):
        actual = recognizer.verify(*images, threshold=threshold)
        assert actual == (same, pytest.approx(expected, abs=0.01))
    assert recognizer.verify(*images).same is (expected > 0)


@pytest.fixture(scope="module")
def recognizer():
    return grabtorch.Recognizer(finder=grabtorch.FaceFinder(detect="none"))


def test_a_false_accept_rate_selects_the_threshold(recognizer):
    images = FACES[0][0], FACES[2][0]
    rate = norm.sf(norm.isf(0.01) + recognizer.verify(*images).score)
    assert recognizer.verify(*images, false_accept_rate=1.01 * rate).same
    assert not recognizer.verify(*images, false_accept_rate=0.99 * rate).same
    with pytest.raises(ValueError, match="not both"):
        recognizer.verify(*images, threshold=0, false_accept_rate=0.1)


@pytest.mark.parametrize("scale", [1, 1023 / 255, 4095 / 255])
def test_few_bits_in_uint16_give_the_score_of_uint8(recognizer, scale):
    images = FACES[0][0], FACES[1][0]
    narrow = [(scale * image).round().to(torch.uint16) for image in images]
    expected = recognizer.verify(*images).score
    assert recognizer.verify(*narrow).score == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("degrade", "reason"),
    [
        (lambda x: x.reduce(8), r"eyes are \d.\d pixels apart"),
        (lambda x: x.reduce(2).point(lambda value: value // 64), r"\d grey levels"),
        (lambda x: x.filter(ImageFilter.GaussianBlur(7)), "blur"),
    ],
)
def test_an_image_that_cannot_be_decided_raises_with_the_reason(recognizer, degrade, reason):
    image = degrade(Image.fromarray(FACES[0][0].numpy()))
    with pytest.raises(grabtorch.PoorImageError, match=reason):
        recognizer.verify(FACES[1][0], image)


def test_a_pickled_recognizer_gives_the_same_embedding(recognizer):
    restored = pickle.loads(pickle.dumps(recognizer))
    torch.testing.assert_close(restored.embed(FACES[0][0]), recognizer.embed(FACES[0][0]))


def test_the_shipped_model_generalizes_to_orl(real_data):
    recognizer = grabtorch.Recognizer()
    files = [real_data / f"orl/s{p}/{n}.pgm" for p in range(1, 41) for n in range(1, 6)]
    embeddings = torch.stack(list(recognizer.embed_all(files))).view(40, 5, -1)
    # Each person's first image is enrolled, and the other four are probes.
    scores = recognizer.compare(embeddings[:, 1:, None], embeddings[:, 0]).cpu().transpose(1, 2)
    same = torch.eye(40, dtype=torch.bool)
    assert (scores.argmax(1) == torch.arange(40)[:, None]).float().mean() > 0.95
    assert (scores[same] > 0).float().mean() > 0.85
    assert (scores[~same] > 0).float().mean() < 0.02
